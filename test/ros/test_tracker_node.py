"""The tracker node as its own process, driven over DDS."""

import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("rclpy")

from builtin_interfaces.msg import Time
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from std_srvs.srv import Trigger

from instseg_ros import TrackState
from instseg_ros.core.instances import MaskCrop
from instseg_ros.io.writing import video_writer
from instseg_ros.msg import Instance
from instseg_ros.ros.images import byte_field, to_message
from instseg_ros.ros.messages import decode_instances
from instseg_ros.srv import InitTrack, RemoveTrack
from peer import running
from support import iou

NODE = [sys.executable, "-m", "instseg_ros.ros.tracker_node", "--ros-args", "-p", "max_objects:=2"]


def stamp(frame):
    return Time(sec=100 + frame // 30, nanosec=frame % 30 * 33_333_333)


def mono(mask):
    return Image(
        height=len(mask),
        width=mask.shape[1],
        step=mask.shape[1],
        encoding="mono8",
        data=byte_field(mask.view(np.uint8)),
    )


def test_seeding_tracking_and_refusals(shared_tracker, stage):
    def scene(frame):
        return stage.show(("face", min(100 + 12 * frame, 560), 140), ("suit", 520 - 4 * min(frame, 60), 340))

    with running(NODE, "/arm", "frtm", "tracks", (InitTrack, "init")) as peer, peer.camera() as camera:

        def show(frame):
            message = to_message(scene(frame)[0], Header(stamp=stamp(frame), frame_id="optical"))
            return decode_instances(peer.result_of(camera, message))

        def call(kind, name, **fields):
            client = peer.node.create_client(kind, f"frtm/{name}")
            assert client.wait_for_service(10)
            return peer.wait(client.call_async(kind.Request(**fields)))

        def refusal(**fields):
            response = call(InitTrack, "init", **fields)
            assert not response.success
            return response.message

        face = scene(2)[1] == 1
        assert "no image yet" in refusal(mask=mono(face))
        assert [len(show(frame)) for frame in range(20)] == [0] * 20
        assert "empty" in refusal(mask=mono(face & False))
        assert "wrong size" in refusal(mask=mono(face[:99]))
        assert "wrong size" in refusal(instance=Instance(mask_x=640, mask_width=8, mask_height=1, mask=[255]))
        assert "frame too old" in refusal(stamp=Time(sec=90), mask=mono(face))
        assert "no frame has that stamp" in refusal(stamp=Time(sec=900), mask=mono(face))
        assert "exactly one" in refusal()

        # The face has moved by over twice its width since this seed's frame.
        crop = MaskCrop.around(face)
        rectangle = {"mask_x": crop.x, "mask_y": crop.y, "mask_width": crop.width, "mask_height": crop.height}
        instance = Instance(id=5, class_name="face", mask=byte_field(crop.bits), **rectangle)
        first = call(InitTrack, "init", stamp=stamp(2), instance=instance).track_id
        second = call(InitTrack, "init", box=[397.0, 278.0, 491.0, 402.0]).track_id
        assert "too many objects" in refusal(mask=mono(face))
        result, truth = show(20), scene(20)[1]
        assert dict(zip(result.track_ids, result.names, strict=True)) == {first: "face", second: "object"}
        assert min(iou(result.track_image() == ours, truth == true) for ours, true in ((first, 1), (second, 2))) > 0.8

        assert call(RemoveTrack, "remove", track_id=first).success
        assert "no track" in call(RemoveTrack, "remove", track_id=first).message
        assert show(21).track_ids.tolist() == [second]
        peer.results.clear()
        assert show(0).states == [TrackState.LOST]  # the bag has looped
        third = call(InitTrack, "init", mask=mono(scene(0)[1] == 1)).track_id
        assert third not in (first, second)
        assert call(Trigger, "reset").success
        assert len(show(1)) == 0


def test_the_demo_detects_seeds_and_tracks(tuned, shared_tracker, street, tmp_path):
    with video_writer(tmp_path / "ride.mp4", 4, (480, 640)) as write:
        for frame in street[114:134]:
            write(frame)
    command = [
        sys.executable,
        "-m",
        "instseg_ros.ros.demo",
        tmp_path / "ride.mp4",
        "--track",
        "--output",
        tmp_path / "o.mp4",
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180, check=False)
    assert done.returncode == 0, done.stderr
    name = done.stdout.split("seeding the tracker with a ")[1].splitlines()[0]
    assert f"from camera  1 {name}" in done.stdout
