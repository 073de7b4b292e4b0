"""Instances to and from InstanceArray messages. This imports neither torch nor an engine."""

import numpy as np
from builtin_interfaces.msg import Time
from std_msgs.msg import Header

from instseg_ros.core.errors import InputError
from instseg_ros.core.instances import Instances, MaskCrop, TrackState
from instseg_ros.msg import Instance, InstanceArray
from instseg_ros.ros.images import byte_field


def decode_instances(message: InstanceArray) -> Instances:
    """The same object that `Segmenter` returns: `.masks()`, `.boxes`, `.names` and the rest."""
    found = message.instances
    size = message.image_height, message.image_width
    return Instances(
        boxes=np.array([(each.x_min, each.y_min, each.x_max, each.y_max) for each in found], np.float32).reshape(-1, 4),
        scores=np.array([each.score for each in found], np.float32),
        labels=np.array([each.class_id for each in found], np.int64),
        names=[each.class_name for each in found],
        crops=[decode_crop(each, size) for each in found],
        image_size=size,
        keyframe=message.keyframe,
        track_ids=np.array([each.id for each in found], np.int64),
        states=[TrackState(each.state) for each in found],
    )


def decode_crop(instance: Instance, image_size: tuple[int, ...]) -> MaskCrop:
    rectangle = instance.mask_x, instance.mask_y, instance.mask_width, instance.mask_height
    crop = MaskCrop(*rectangle, np.frombuffer(instance.mask, np.uint8))
    if crop.x + crop.width > image_size[1] or crop.y + crop.height > image_size[0]:
        raise InputError(f"wrong size: a mask lies outside the {image_size[1]}x{image_size[0]} image")
    return crop


def encode_instances(instances: Instances, header: Header) -> InstanceArray:
    # tolist gives Python numbers. rclpy would send a NumPy float as 0.0.
    columns = instances.labels.tolist(), instances.names, instances.scores.tolist(), instances.boxes.tolist()
    ids = range(1, len(instances) + 1) if instances.track_ids is None else instances.track_ids.tolist()
    states = instances.states or [TrackState.TRACKED] * len(instances)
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
                state=int(state),
            )
            for label, name, score, box, crop, number, state in zip(*columns, instances.crops, ids, states, strict=True)
        ],
    )


def seconds(stamp: Time) -> float:
    return stamp.sec + stamp.nanosec * 1e-9
