"""Lifecycle, model swaps, several cameras and Ctrl-C."""

import os
import signal
import subprocess
import time
from itertools import count

import numpy as np
import pytest

rclpy = pytest.importorskip("rclpy")

from builtin_interfaces.msg import Time
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from instseg_ros.msg import InstanceArray
from instseg_ros.ros.images import to_message
from instseg_ros.ros.messages import decode_instances
from instseg_ros.srv import LoadModel, Segment
from peer import is_balanced, node_with, running
from support import run_python, tiny_model


def test_a_manager_can_drive_it_and_swap_its_model(tiny_file, street, tmp_path):
    def change(label):
        return peer.call(ChangeState, "change_state", transition=Transition(label=label)).success

    def names():
        return set(decode_instances(peer.result_of(camera, to_message(street[120], peer.header()))).names)

    tiny_model(class_names=("cog",)).save(other := tmp_path / "other.safetensors")
    command = node_with(autostart="false", model="nothing", backend="torch", max_detections=3)
    with running(command, "/managed", service=(GetState, "get_state")) as peer, peer.camera() as camera:
        assert not peer.call(
            ChangeState, "change_state", transition=Transition(id=Transition.TRANSITION_ACTIVATE)
        ).success
        assert not change("configure")
        assert peer.set("model", str(tiny_file)).successful
        assert change("configure")
        assert "inactive" in peer.call(Segment, "segment").message
        assert not camera.get_subscription_count()
        assert change("activate")
        assert set() < names() <= {"nut", "bolt", "gear"}
        assert "load_model" in peer.set("model", str(other)).reason
        assert "keeping" in peer.call(LoadModel, "load_model", model="gone.safetensors").message
        assert set() < names() <= {"nut", "bolt", "gear"}
        earlier = {each.id for result in peer.results for each in result.instances}
        assert peer.call(LoadModel, "load_model", model=str(other)).success
        assert names() == {"cog"}
        assert not earlier & {each.id for each in peer.results[-1].instances}
        assert peer.status()[1]["model"] == str(other)

        client = peer.node.create_client(Segment, "yolactedge/segment")
        assert client.wait_for_service(10)
        waiting = client.call_async(Segment.Request(timeout=60.0))
        peer.status()
        assert change("deactivate")
        peer.until(lambda: not camera.get_subscription_count())
        assert change("cleanup")
        assert "cleaned up" in peer.wait(waiting).message
        peer.until(lambda: not peer.node.count_publishers("yolactedge/instances") and not client.service_is_ready())
        assert change("configure")
        assert change("activate")
        assert names() == {"cog"}
        assert change("shutdown")
        assert peer.call(GetState, "get_state").current_state.label == "finalized"


@pytest.mark.parametrize("batching", ["never", "always"])
def test_cameras_keep_their_own_state_and_none_starves(tuned, street, batching):
    frames = {"front": street[120], "rear": street[120][:, ::-1].copy(), "blank": np.zeros((272, 640, 3), np.uint8)}
    command = node_with(cameras="front,rear,blank", batching=batching)
    with running(command, f"/{batching}", service=(Segment, "rear/segment")) as peer:
        cameras = {name: peer.node.create_publisher(Image, f"{name}/image", 1) for name in frames}
        results = {name: peer.listen(InstanceArray, f"yolactedge/{name}/instances") for name in frames}

        ticks = count(1)  # stamps of our own, so that a slow machine makes no gaps in time

        def flood():
            for turn in range(30):
                for name in frames if turn % 5 == 0 else ["front"]:
                    cameras[name].publish(to_message(frames[name], Header(stamp=Time(nanosec=1000 * next(ticks)))))
                time.sleep(0.005)

        peer.until(lambda: min(map(len, results.values())) >= 8, flood)
        for name, frame in frames.items():
            expected = tuned(frame)
            for found in map(decode_instances, results[name]):
                assert found.names[:1] == expected.names[:1]
                assert np.abs(found.boxes[:1] - expected.boxes[:1]).max(initial=0) < 25
        assert any(not each.keyframe for each in results["rear"])
        assert len({each.instances[0].id for each in results["rear"]}) == 1
        assert peer.counts("front")["dropped"]
        peer.until(lambda: is_balanced(peer.counts("front")))


def test_a_signal_that_lands_in_a_finaliser_is_clean():
    done = run_python("""
import signal
from instseg_ros.ros.runtime import run_node, steady_timer
class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
raise SystemExit(run_node("finalising", lambda node, _: steady_timer(node, 0.1, Finalised)))
""")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("stage", [None, "loading", "building"])
def test_ctrl_c_is_clean_at_any_stage(tiny_file, tmp_path, stage):
    environment = os.environ | {"INSTSEG_CACHE": str(tmp_path)}
    with subprocess.Popen(node_with(model=tiny_file), stderr=subprocess.PIPE, text=True, env=environment) as process:
        if stage:
            next(line for line in process.stderr if stage in line)
        time.sleep(0.1 if stage else 0.6)
        process.send_signal(signal.SIGINT)
        try:
            assert "Traceback" not in process.communicate(timeout=15)[1]
        finally:
            process.kill()
        assert process.returncode == 0
