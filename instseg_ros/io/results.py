"""Instances as the fields of an InstanceArray, for rclpy and for bags alike."""

from collections.abc import Callable
from typing import Any

from instseg_ros.core.images import Image
from instseg_ros.core.instances import Instances, TrackState


def instance_array_fields(
    instances: Instances, make_instance: Callable[..., Any], make_bytes: Callable[[Image], Any]
) -> dict[str, Any]:
    """All but the header."""
    # tolist gives Python numbers. rclpy would send a NumPy float as 0.0.
    columns = instances.labels.tolist(), instances.names, instances.scores.tolist(), instances.boxes.tolist()
    states = instances.states or [TrackState.TRACKED] * len(instances)
    rows = zip(*columns, instances.crops, instances.ids, states, strict=True)
    return {
        "image_height": instances.image_size[0],
        "image_width": instances.image_size[1],
        "keyframe": instances.keyframe,
        "instances": [
            make_instance(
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
                mask=make_bytes(crop.bits),
                state=int(state),
            )
            for label, name, score, box, crop, number, state in rows
        ],
    }
