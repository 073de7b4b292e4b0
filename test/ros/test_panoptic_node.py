import numpy as np
import pytest

pytest.importorskip("rclpy")

from instseg_ros.msg import Panoptic
from instseg_ros.ros.images import to_message
from peer import node_with, running


def test_upsnet_publishes_a_map_that_agrees_with_its_instances(street):
    with running(node_with(model="upsnet"), "/panoptic") as peer, peer.camera() as camera:
        maps, frame = peer.listen(Panoptic, "yolactedge/panoptic"), to_message(street[120], peer.header())
        found = peer.until(lambda: maps and maps[-1], lambda: camera.publish(frame))
        names = {each.id: each.class_name for each in peer.result_of(camera, frame).instances}
    assert found.header == found.ids.header == frame.header
    ids = np.frombuffer(found.ids.data, "<u2").reshape(street[120].shape[:2])
    assert {each.id: each.area for each in found.segments} == dict(enumerate(np.bincount(ids.ravel())[1:].tolist(), 1))
    assert {each.is_thing for each in found.segments} == {True, False}
    assert all(names[each.instance_id] == each.class_name for each in found.segments if each.is_thing)
