"""Instances to and from InstanceArray messages. This imports neither torch nor an engine."""

import numpy as np
from builtin_interfaces.msg import Time
from std_msgs.msg import Header

from instseg_ros.core.errors import InputError
from instseg_ros.core.instances import Instances, MaskCrop
from instseg_ros.msg import Instance, InstanceArray
from instseg_ros.ros.images import byte_field


def decode_instances(message: InstanceArray) -> Instances:
    """The same object that `Segmenter` returns: `.masks()`, `.boxes`, `.names` and the rest."""
    found = message.instances
    crops = [
        MaskCrop(each.mask_x, each.mask_y, each.mask_width, each.mask_height, np.frombuffer(each.mask, np.uint8))
        for each in found
    ]
    if any(crop.x + crop.width > message.image_width or crop.y + crop.height > message.image_height for crop in crops):
        raise InputError(f"a mask lies outside the {message.image_width}x{message.image_height} image")
    return Instances(
        boxes=np.array([(each.x_min, each.y_min, each.x_max, each.y_max) for each in found], np.float32).reshape(-1, 4),
        scores=np.array([each.score for each in found], np.float32),
        labels=np.array([each.class_id for each in found], np.int64),
        names=[each.class_name for each in found],
        crops=crops,
        image_size=(message.image_height, message.image_width),
        keyframe=message.keyframe,
    )


def encode_instances(instances: Instances, header: Header) -> InstanceArray:
    # tolist gives Python numbers. rclpy would send a NumPy float as 0.0.
    columns = instances.labels.tolist(), instances.names, instances.scores.tolist(), instances.boxes.tolist()
    return InstanceArray(
        header=header,
        image_height=instances.image_size[0],
        image_width=instances.image_size[1],
        keyframe=instances.keyframe,
        instances=[
            Instance(
                id=number,
                class_id=label,
                class_name=name,
                score=score,
                x_min=box[0],
                y_min=box[1],
                x_max=box[2],
                y_max=box[3],
                mask_x=crop.x,
                mask_y=crop.y,
                mask_width=crop.width,
                mask_height=crop.height,
                mask=byte_field(crop.bits),
            )
            for number, (label, name, score, box, crop) in enumerate(zip(*columns, instances.crops, strict=True), 1)
        ],
    )


def seconds(stamp: Time) -> float:
    return stamp.sec + stamp.nanosec * 1e-9
