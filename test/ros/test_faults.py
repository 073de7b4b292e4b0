"""What a robot does to a node. `make faults` runs these alone."""

import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import cv2
import numpy as np
import psutil
import pytest

rclpy = pytest.importorskip("rclpy")

from rclpy.qos import QoSProfile, qos_profile_sensor_data
from rclpy.serialization import serialize_message
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from instseg_ros.core.transport import large_image_transport
from instseg_ros.io.sensors import ENCODINGS
from instseg_ros.msg import Object3DArray
from instseg_ros.ros.images import byte_field, to_message
from instseg_ros.ros.messages import decode_instances
from instseg_ros.srv import Segment
from peer import NODE, camera_info, flat_depth, is_balanced, node_with, running

STALLING = """
import rclpy
from sensor_msgs.msg import Image
rclpy.init()
node = rclpy.create_node("stalling")
node.create_subscription(Image, "/faults/yolactedge/overlay", lambda _: print(flush=True), 1)
rclpy.spin(node)
"""
SLOW = """
import time
from instseg_ros.models.yolact import Yolact
from instseg_ros.ros.node import main
decode = Yolact.decode
Yolact.decode = lambda *arguments: time.sleep(0.2) or decode(*arguments)
raise SystemExit(main())
"""


@pytest.fixture(scope="module")
def peer(tuned):
    with running(node_with(), "/faults", env=os.environ | large_image_transport()) as peer:
        yield peer


def test_no_mask_is_stale_after_the_camera_changes(peer, tuned, street):
    def show(camera, frame, shift=0, encoding="bgr8"):
        message = to_message(frame, peer.header())
        message.header.stamp.sec, message.encoding = message.header.stamp.sec + shift, encoding
        return decode_instances(peer.result_of(camera, message))

    def is_fresh(found, frame):
        return found.keyframe and np.array_equal(found.masks(), tuned(frame).masks())

    small = cv2.resize(street[120], (480, 204))
    with peer.camera() as camera:
        first = show(camera, street[120])
        assert is_fresh(show(camera, small), small)
        assert is_fresh(show(camera, street[121]), street[121])
        assert is_fresh(show(camera, street[122], 3600), street[122])
        looped = show(camera, street[120], -60)
        assert is_fresh(looped, street[120])
        assert not set(looped.ids) & set(first.ids)
        assert not len(show(camera, np.zeros(street[0].shape[:2], np.uint8), -60, "mono8"))
        show(camera, street[120])
    time.sleep(1.1)
    with peer.camera(qos=qos_profile_sensor_data) as camera:
        assert is_fresh(show(camera, street[124][..., ::-1], 0, "rgb8"), street[124])


def test_a_stalled_subscriber_holds_nobody_up(peer, street):
    with (
        peer.camera() as camera,
        subprocess.Popen([sys.executable, "-c", STALLING], stdout=subprocess.PIPE) as stalling,
    ):
        try:
            os.set_blocking(stalling.stdout.fileno(), False)
            peer.until(stalling.stdout.read, lambda: camera.publish(to_message(street[120], peer.header())))
            stalling.send_signal(signal.SIGSTOP)
            for frame in street[100:130]:
                peer.result_of(camera, to_message(frame, peer.header()))
        finally:
            stalling.kill()
    assert peer.counts()["failed"] == 0


def test_a_slow_backend_holds_no_camera_back(tiny_file, street):
    options = node_with(model=tiny_file, backend="torch", max_detections=2)[len(NODE) :]
    with running([sys.executable, "-c", SLOW, "--ros-args", *options], "/slow") as peer:
        camera, depth = (peer.node.create_publisher(Image, topic, 10) for topic in ("image", "depth"))
        info = peer.node.create_publisher(CameraInfo, "camera_info", 1)
        objects, frame, sent = peer.listen(Object3DArray, "yolactedge/objects"), street[120][:48, :64], []

        def send():
            sent.append(header := peer.header())
            info.publish(camera_info((48, 64)))
            depth.publish(flat_depth(header, (48, 64)))
            camera.publish(to_message(frame, header))

        peer.until(lambda: objects, send)
        before = peer.counts()
        for _ in range(90):
            send()
            time.sleep(1 / 30)
        peer.until(lambda: objects[-1].header == sent[-1])
        counts = {key: count - before[key] for key, count in peer.counts().items()}
    assert is_balanced(counts)
    assert counts["dropped"] > 2 * counts["processed"]  # so no queue holds frames, or their memory
    assert counts["depth_paired"] == counts["processed"]


def test_many_calls_at_once_are_all_answered(peer, street):
    # Fast DDS queues every client's replies in each, so a burst of refusals overflows the default of 10.
    clients = [
        peer.node.create_client(Segment, "yolactedge/segment", qos_profile=QoSProfile(depth=64)) for _ in range(8)
    ]
    assert all(client.wait_for_service(10) for client in clients)
    request = Segment.Request(image=to_message(street[120][::4, ::4], peer.header()))
    responses = [peer.wait(each) for each in [client.call_async(request) for _ in range(6) for client in clients]]
    assert sum(each.success for each in responses) >= 32
    assert all(each.success or "already waiting" in each.message for each in responses)


def test_wrong_clocks_and_lost_frames_are_explained(peer):
    def send(size, shift=0):
        message = to_message(np.zeros((*size, 3), np.uint8), peer.header())
        message.header.stamp.sec += shift
        camera.publish(message)

    def overflow():
        """Nothing is sent again on a best-effort link, so what a stopped process cannot hold is lost."""
        peer.process.send_signal(signal.SIGSTOP)
        for _ in range(40):
            send((240, 320))
        peer.process.send_signal(signal.SIGCONT)

    with peer.camera(qos=qos_profile_sensor_data) as camera:
        peer.status(
            lambda each: "100.0 s behind" in each.message and "use_sim_time" in each.message, lambda: send((8, 8), -100)
        )
        peer.status(lambda each: "lost in transport" in each.message and "FASTRTPS" in each.message, overflow)


def test_simulated_time_that_loops(tiny_file, tmp_path, street):
    command = node_with(model=tiny_file, backend="torch", use_sim_time="true", reliability="reliable")
    with (tmp_path / "log").open("w+") as log, running(command, "/simulated", stderr=log) as peer:
        with peer.camera(qos=qos_profile_sensor_data):
            peer.status(lambda each: "best-effort; set reliability" in each.message)
            peer.until(lambda: "best-effort; set" in (tmp_path / "log").read_text())
            peer.counts()
        clock = peer.node.create_publisher(Clock, "/clock", 1)
        with peer.camera() as camera:
            message = to_message(street[120], peer.header())
            peer.status(lambda each: "nothing publishes /clock" in each.message, lambda: camera.publish(message))

            def play():
                clock.publish(Clock(clock=message.header.stamp))
                time.sleep(0.05)
                camera.publish(message)

            for message.header.stamp.sec in (500, 20):
                peer.until(lambda: peer.results[-1].header == message.header, play)
                assert float(peer.status(lambda each: each.message == "running", play)[1]["result_age_ms"]) < 1000
        peer.node.destroy_publisher(clock)
    assert (tmp_path / "log").read_text().count("best-effort; set reliability") == 1


def test_caches_that_are_unwritable_full_or_shared(tiny_file, street, tmp_path):
    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    (tmp_path / "file").touch()  # no folder can be made below a file, even by root
    caches = {"unwritable": "file/cache", "full": "small", "first": "shared", "second": "shared"}
    with ExitStack() as stack:
        peers = [
            stack.enter_context(
                running(
                    node_with(model=tiny_file, precision="fp32", max_detections=3),
                    f"/{name}",
                    waits=False,
                    env=os.environ | {"INSTSEG_CACHE": str(tmp_path / cache)},
                    preexec_fn=fill_disk if name == "full" else None,
                )
            )
            for name, cache in caches.items()
        ]
        assert all(each.client.wait_for_service(180) for each in peers)
        request = Segment.Request(image=to_message(street[120], peers[0].header()))
        results = [each.wait(each.client.call_async(request)).result for each in peers]
    assert results[0].instances
    assert all(each == results[0] for each in results)
    assert not list(tmp_path.rglob(".*"))


def malformed(random):
    """An image that is wrong in at least one way."""
    encoding = random.choice([*ENCODINGS, "", "16UC1", "jpeg", "bgr8\n", "\u753b" * 300])
    sides = [0, 1, 2, 7, 64, 16_384, 16_385, 2**31, 2**32 - 1]
    height, width, step = (int(random.choice(sides)) for _ in range(3))
    length = int(random.integers(200))
    length += length in (height * step, height * 3 // 2 * step)
    data = byte_field(random.integers(0, 256, length, np.uint8))
    return Image(
        height=height, width=width, step=step, encoding=str(encoding), is_bigendian=int(random.integers(3)), data=data
    )


def test_ten_thousand_malformed_messages_under_a_memory_cap(tiny_file, street):
    random, frame = np.random.default_rng(0), street[120][:48, :64]
    with (
        running(node_with(model=tiny_file, backend="torch", max_detections=2), "/malformed") as peer,
        ExitStack() as stack,
    ):
        camera, depth = (stack.enter_context(peer.camera(topic=topic)) for topic in ("image", "depth"))
        info = stack.enter_context(peer.camera(CameraInfo, "camera_info"))
        objects = peer.listen(Object3DArray, "yolactedge/objects")

        def send(depth_message=None, calibration=None):
            header = peer.header()
            depth_message = depth_message or flat_depth(header, (48, 64))
            depth_message.header = header
            info.publish(calibration or camera_info((48, 64)))
            depth.publish(depth_message)
            camera.publish(to_message(frame, header))
            return header

        def refusal(image):
            request = Segment.Request(image=image, timeout=float(random.choice([-1, np.nan, 1e9])))
            response = peer.wait(peer.client.call_async(request))
            assert not response.success
            return response.message

        peer.until(lambda: objects, send)
        assert peer.set("depth_tolerance", 0.0).successful
        process = psutil.Process(peer.process.pid)
        process.rlimit(resource.RLIMIT_AS, (process.memory_info().vms + (400 << 20),) * 2)
        before = peer.counts()
        for turn in range(4800):
            content = serialize_message(image := malformed(random))
            camera.publish(image if turn % 3 else content[: random.integers(4, len(content) - 3)])
            assert refusal(malformed(random))
        for turn in range(400):
            bad_info = camera_info((48, 64), float(random.choice([0, -1, np.nan, np.inf])))
            header = send(malformed(random), bad_info) if turn % 2 else send(calibration=bad_info)
            peer.until(lambda header=header: peer.results[-1].header == header)
        counts = {key: count - before[key] for key, count in peer.counts().items()}
        assert (counts["received"], counts["processed"], counts["failed"]) == (5200, 400, 0)
        assert is_balanced(counts)
        assert counts["depth_refused"] == 400
        assert "limits are" in refusal(Image(height=9000, width=9000, step=9000, encoding="mono8"))
        objects.clear()
        peer.until(lambda: objects, send)
        stack.close()
        bomb = CompressedImage(format="png", data=byte_field(cv2.imencode(".png", np.zeros((9000, 9000), np.uint8))[1]))
        with peer.camera(CompressedImage, "image/compressed") as compressed:
            peer.status(lambda each: "limits are" in each.message, lambda: compressed.publish(bomb))


def test_large_image_transport_yields_to_the_users_choice():
    assert large_image_transport({"ROS_LOCALHOST_ONLY": "1"}) == {}
    assert large_image_transport({"FASTDDS_DEFAULT_PROFILES_FILE": "mine.xml"}) == {}
