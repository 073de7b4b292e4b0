"""Instances to and from messages. This imports neither torch nor an engine."""

import numpy as np
from std_msgs.msg import Header

from instseg_ros.core.errors import InputError
from instseg_ros.core.instances import Instances, MaskCrop, TrackState
from instseg_ros.io.results import instance_array_fields
from instseg_ros.msg import Instance, InstanceArray, Panoptic, PanopticSegment
from instseg_ros.ros.images import byte_field, to_message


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
    return InstanceArray(header=header, **instance_array_fields(instances, Instance, byte_field))


def encode_panoptic(instances: Instances, header: Header) -> Panoptic:
    image, ids = instances.panoptic_image(), instances.ids
    segments = [
        PanopticSegment(
            id=number,
            class_id=each.label,
            class_name=each.name,
            is_thing=each.instance is not None,
            instance_id=0 if each.instance is None else ids[each.instance],
            area=int(np.count_nonzero(image[each.crop.window] == number)),
        )
        for number, each in enumerate(instances.segments or (), 1)
    ]
    return Panoptic(header=header, ids=to_message(image, header), segments=segments)
