"""NumPy images as sensor_msgs. `instseg_ros.io.sensors` has the way back."""

import array

import numpy as np
from sensor_msgs.msg import Image as ImageMessage
from std_msgs.msg import Header

from instseg_ros.core.images import Image


def is_given(message: ImageMessage) -> bool:
    """Whether a request's image field was filled in."""
    return bool(message.height or message.width or len(message.data))


def to_message(image: Image, header: Header) -> ImageMessage:
    """A BGR image as bgr8, or one channel as mono8 or mono16."""
    encoding = "bgr8" if image.ndim == 3 else f"mono{8 * image.itemsize}"
    image = np.ascontiguousarray(image, image.dtype.newbyteorder("<"))
    height, width = image.shape[:2]
    return ImageMessage(
        header=header,
        height=height,
        width=width,
        encoding=encoding,
        step=image.nbytes // height,
        data=byte_field(image),
    )


def byte_field(values: Image) -> "array.array[int]":
    """rclpy takes this type as it is, and any other element by element."""
    field = array.array("B")
    field.frombytes(values.reshape(-1).view(np.uint8).data)
    return field
