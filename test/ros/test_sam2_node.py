"""The tracker node with SAM 2.1, as its own process."""

import sys
from itertools import count

import pytest

pytest.importorskip("rclpy")

from builtin_interfaces.msg import Time
from std_msgs.msg import Header

from instseg_ros.ros.images import to_message
from instseg_ros.ros.messages import decode_instances
from instseg_ros.srv import InitTrack, LoadModel
from peer import running
from small_sam import sam_file
from support import iou


def test_clicks_seed_sam_and_then_frtm(stage, tmp_path):
    small = sam_file(tmp_path)
    command = [sys.executable, "-m", "instseg_ros.ros.tracker_node", "--ros-args"]
    command += ["-p", f"model:={small}", "-p", f"seed_model:={small}"]
    seconds = count(100)
    with running(command, "/clicks", "frtm", "tracks", (InitTrack, "init")) as peer, peer.camera() as camera:

        def overlap(x):
            bgr, truth = stage.show(("suit", x, 330))
            header = Header(stamp=Time(sec=next(seconds)))
            result = decode_instances(peer.result_of(camera, to_message(bgr, header)))
            return iou(result.track_image() > 0, truth > 0)

        for swapped_in in ("", "frtm"):
            assert not swapped_in or peer.call(LoadModel, "load_model", model=swapped_in).success
            assert overlap(500) == 0
            assert "outside" in peer.call(InitTrack, "init", clicks=[900.0, 9.0]).message
            assert peer.call(InitTrack, "init", clicks=[500.0, 300.0, 490.0, 360.0]).success
            assert overlap(490) > 0.8
