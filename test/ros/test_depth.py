"""3D, the mask for mapping and the three examples, over DDS."""

import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import yaml

rclpy = pytest.importorskip("rclpy")

from geometry_msgs.msg import PoseStamped, Twist
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from visualization_msgs.msg import MarkerArray

from instseg_ros.io.depth import to_depth
from instseg_ros.io.sensors import to_mask
from instseg_ros.msg import Object3DArray
from instseg_ros.ros.images import to_message
from instseg_ros.ros.messages import decode_instances
from instseg_ros.ros.pairing import Arrival, Pairing
from peer import camera_info, flat_depth, node_with, running

ROOT = Path(__file__).parents[2]


class Rig:
    """A depth camera that looks at a wall."""

    def __init__(self, peer, frame):
        self.peer, self.frame, self.size = peer, frame, frame.shape[:2]
        self.colour = peer.node.create_publisher(Image, "camera/image_raw", 1)
        self.depth = peer.node.create_publisher(Image, "depth", qos_profile_sensor_data)
        self.info = peer.node.create_publisher(CameraInfo, "camera/camera_info", 1)
        self.objects = peer.listen(Object3DArray, "yolactedge/objects")

    def send(self, skew=0, focal=500.0, delay=0, frame_id="optical", **depth):
        header, late = self.peer.header(), self.peer.header()
        late.stamp.sec, late.stamp.nanosec, late.frame_id = header.stamp.sec + skew, header.stamp.nanosec, frame_id
        if focal is not None:
            self.info.publish(camera_info(self.size, focal))
        self.colour.publish(to_message(self.frame, header))
        time.sleep(delay)
        self.depth.publish(flat_depth(late, self.size, **depth))
        return header

    def only_2d(self, cause, **options):
        self.peer.status()
        self.objects.clear()
        self.peer.results.clear()
        status, _ = self.peer.status(lambda each: cause in each.message, lambda: self.send(**options))
        assert self.peer.results
        assert not self.objects
        return status.message

    def next_objects(self, **options):
        sent = []
        return self.peer.until(
            lambda: next((each for each in self.objects if each.header in sent), None),
            lambda: sent.append(self.send(**options)),
        )


@pytest.fixture(scope="module")
def rig(tuned, street):
    with running([*node_with(mask_classes="Person"), "-r", "image:=camera/image_raw"], "/depth") as peer:
        yield Rig(peer, street[120])


def test_2d_goes_on_while_3d_says_what_it_lacks(rig):
    rig.only_2d("waiting for CameraInfo on /depth/camera/camera_info", focal=None)
    for focal in (0.0, float("inf")):
        rig.only_2d(f"not calibrated: it states a size of 640x272, a focal length of {focal:g}", focal=focal)
    rig.only_2d("depth is in frame 'infrared'", frame_id="infrared")
    rig.only_2d("stamps on /depth/depth are +2.00 s", skew=2)


@pytest.mark.parametrize("options", [{}, {"encoding": "32FC1"}, {"delay": 0.25}])
def test_objects_in_either_unit_and_with_late_depth(rig, options):
    message = rig.next_objects(**options)
    flat = decode_instances(
        rig.peer.until(lambda: [each for each in rig.peer.results if each.header == message.header])[0]
    )
    assert [(each.id, each.class_name) for each in message.objects] == list(zip(flat.ids, flat.names, strict=True))
    found, (rows, columns) = message.objects[0], flat.masks()[0].nonzero()
    expected = 0.75 * np.array([(columns.mean() - 320) / 500, (rows.mean() - 136) / 500, 1])
    assert [found.centroid.x, found.centroid.y, found.centroid.z] == pytest.approx(expected, abs=0.003)
    assert found.valid_share == 1


def test_what_rviz_shows(rig):
    displays = yaml.safe_load((ROOT / "config/instseg.rviz").read_text())["Visualization Manager"]["Displays"]
    kinds = {each.__name__: each for each in (Image, MarkerArray, PointCloud2)}
    shown = [rig.peer.listen(kinds[each["Class"].split("/")[1]], each["Topic"]["Value"]) for each in displays]
    rig.peer.until(lambda: all(shown), rig.send)
    message = rig.next_objects()
    cloud = rig.peer.until(lambda: [each for each in shown[2] if each.header == message.header])[0]
    points, found = np.frombuffer(cloud.data, "<f4,<f4,<f4,<u4"), message.objects[-1]
    assert found.first_point + found.point_count == cloud.width
    assert set(points[found.first_point :][["f2", "f3"]].tolist()) == {(0.75, found.id)}
    assert found.id in {marker.id for marker in shown[1][-1].markers}


def test_vision_msgs(rig):
    msg = pytest.importorskip("vision_msgs.msg")
    flat, solid = (
        rig.peer.listen(msg.Detection2DArray, "yolactedge/detections"),
        rig.peer.listen(msg.Detection3DArray, "yolactedge/detections_3d"),
    )
    labels, latched = [], QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    rig.peer.node.create_subscription(msg.LabelInfo, "yolactedge/label_info", labels.append, latched)
    rig.peer.until(lambda: flat and solid and labels, rig.send)
    found, instance = rig.next_objects().objects[0], rig.peer.results[-1].instances[0]
    box, placed = flat[-1].detections[0], solid[-1].detections[0]
    assert (box.id, box.results[0].hypothesis.class_id) == (str(found.id), found.class_name)
    assert box.bbox.center.position.x == pytest.approx((instance.x_min + instance.x_max) / 2, abs=10)
    assert placed.results[0].pose.pose.position.z == pytest.approx(0.75)
    assert {each.class_id: each.class_name for each in labels[0].class_map}[found.class_id + 1] == found.class_name


def test_the_mask_holds_the_chosen_classes(rig):
    masks = rig.peer.listen(Image, "yolactedge/mask")

    def mask_and_people():
        sent = []
        mask = rig.peer.until(lambda: [each for each in masks if each.header in sent], lambda: sent.append(rig.send()))[
            0
        ]
        results = rig.peer.until(lambda: [each for each in rig.peer.results if each.header == mask.header])
        found = decode_instances(results[0])
        return to_mask(mask), found[[name == "person" for name in found.names]].masks().any(0)

    mask, people = mask_and_people()
    assert people.any()
    assert np.array_equal(mask, people)
    assert all(rig.peer.set(*each).successful for each in (("mask_margin", 5), ("mask_inverted", True)))
    mask, people = mask_and_people()
    assert not (mask & people).any()
    assert people.sum() < (~mask).sum() < 2 * people.sum()
    assert rig.peer.set("mask_inverted", False).successful
    assert "no class 'people'" in rig.peer.set("mask_classes", "people").reason
    assert "leaves out" in rig.peer.set("classes", "car").reason


def test_the_examples(rig):
    peer = rig.peer
    grasps, commands = peer.listen(PoseStamped, "grasp"), peer.listen(Twist, "cmd_vel")
    depths = peer.listen(Image, "static_depth")
    with ExitStack() as stack:
        processes = []
        for script in (ROOT / "examples").glob("*.py"):
            process = stack.enter_context(
                subprocess.Popen([sys.executable, script, "--ros-args", "-r", "__ns:=/depth"])
            )
            stack.callback(process.terminate)
            processes.append(process)
        peer.until(lambda: grasps and depths and commands and commands[-1].linear.x, lambda: rig.send(metres=1.8))
        assert grasps[-1].pose.position.z == pytest.approx(1.8)
        assert commands[-1].linear.x == pytest.approx(0.3)

        def pairs():  # this peer may get a frame's result after the example does, or drop it
            return [(depth, each) for depth in depths for each in peer.results if each.header == depth.header]

        peer.until(pairs, lambda: rig.send(metres=1.8))
        depth, result = pairs()[-1]
        found = decode_instances(result)
        assert not to_depth(depth)[found.masks()[found.names.index("person")]].any()
        assert (to_depth(depth) == 1800).mean() > 0.5
        peer.until(lambda: commands[-1] == Twist())  # the camera has stopped
        peer.until(lambda: commands[-1].linear.x, lambda: rig.send(metres=1.8))
        for process in processes:
            process.terminate()
        assert [process.wait(15) for process in processes] == [0] * 3
        peer.until(lambda: commands[-1] == Twist())


def test_depth_from_an_earlier_lap_of_a_bag_is_not_paired(rig):
    pairing, message = Pairing(), flat_depth(rig.peer.header(), (2, 2))
    pairing.add_depth(Arrival(message, 0), 0.02)
    pairing.expect(Arrival(message, 10), 0.02).instances = []
    assert pairing.take(10) == ([], 0)
    assert pairing.take(12) == ([], 1)
