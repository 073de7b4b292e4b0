"""`instseg-camera`: plays a file once as if it were a camera, starting when someone listens."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import repeat
from pathlib import Path

from pydantic import Field
from rclpy.node import Node
from sensor_msgs.msg import Image as ImageMessage
from std_msgs.msg import Header

from instseg_ros.core.config import StrictModel
from instseg_ros.core.images import Image
from instseg_ros.io.frames import IMAGE_SUFFIXES, Video, find_files, is_video, read_image
from instseg_ros.io.sample import sample_clip
from instseg_ros.ros.images import to_message
from instseg_ros.ros.parameters import declare_parameters
from instseg_ros.ros.runtime import Finished, run_node

_STILL_RATE = 10.0
_LINGER = 2.0  # seconds for the last frame's result to get through


class Parameters(StrictModel):
    input: str = Field("", description="A video, an image or a folder of images. Empty plays the sample clip.")
    listeners: int = Field(1, ge=1, le=100, description="How many subscribers to wait for.")


def footage(source: str) -> tuple[Iterator[Image], float]:
    path = Path(source).expanduser() if source else sample_clip()
    if is_video(path):
        video = Video.open(path)
        return video.frames(), video.rate
    files = find_files([path], IMAGE_SUFFIXES)
    return map(read_image, files) if len(files) > 1 else repeat(read_image(files[0]), 20), _STILL_RATE


def _start(node: Node, _: ExitStack) -> None:
    parameters = declare_parameters(node, Parameters)
    frames, rate = footage(parameters.input)
    publisher = node.create_publisher(ImageMessage, "image", 1)

    def finish() -> None:
        raise Finished

    def play() -> None:
        if publisher.get_subscription_count() < parameters.listeners:
            return
        if (frame := next(frames, None)) is None:
            timer.cancel()
            node.create_timer(_LINGER, finish)
        else:
            publisher.publish(to_message(frame, Header(stamp=node.get_clock().now().to_msg(), frame_id="camera")))

    timer = node.create_timer(1 / rate, play)


def main() -> int:
    return run_node("camera", _start)


if __name__ == "__main__":
    raise SystemExit(main())
