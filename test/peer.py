"""Driving a node in its own process, over DDS."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.parameter import Parameter
from rclpy.parameter_client import AsyncParameterClient
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from instseg_ros.msg import InstanceArray
from instseg_ros.ros.images import byte_field
from instseg_ros.srv import Segment

NODE = [sys.executable, "-m", "instseg_ros.ros.node", "--ros-args"]


def node_with(**parameters):
    return [*NODE, *(word for name, value in parameters.items() for word in ("-p", f"{name}:={value}"))]


def flat_depth(header, size, metres=0.75, encoding="16UC1"):
    pixels = np.full(size, 1000 * metres, "<u2") if encoding == "16UC1" else np.full(size, metres, "<f4")
    return Image(
        header=header, height=size[0], width=size[1], encoding=encoding, step=pixels[0].nbytes, data=byte_field(pixels)
    )


def camera_info(size, focal=500.0):
    return CameraInfo(
        height=size[0], width=size[1], k=[focal, 0.0, size[1] / 2, 0.0, focal, size[0] / 2, 0.0, 0.0, 1.0]
    )


def is_balanced(counts):
    return counts["received"] == sum(counts[key] for key in ("processed", "dropped", "idle", "refused", "failed"))


class Peer:
    """A camera and a subscriber, for the node in `namespace`."""

    def __init__(self, namespace, name, results, service):
        self.node = rclpy.create_node("peer", namespace=namespace)
        self.name = f"{namespace}/{name}"
        self.results, self.reports = (
            self.listen(InstanceArray, f"{name}/{results}"),
            self.listen(DiagnosticArray, "/diagnostics"),
        )
        self.client = self.node.create_client(service[0], f"{name}/{service[1]}")
        self.parameters = AsyncParameterClient(self.node, self.name)

    def listen(self, kind, topic):
        messages = []
        self.node.create_subscription(kind, topic, messages.append, 100)
        return messages

    def until(self, condition, meanwhile=lambda: None, timeout=60):
        deadline, next_turn = time.monotonic() + timeout, 0
        while not (value := condition()):
            assert time.monotonic() < deadline, "timed out"
            if time.monotonic() > next_turn:
                meanwhile()
                next_turn = time.monotonic() + 0.3
            rclpy.spin_once(self.node, timeout_sec=0.01)
        return value

    @contextmanager
    def camera(self, kind=Image, topic="image", qos=1):
        publisher = self.node.create_publisher(kind, topic, qos)
        yield publisher
        self.node.destroy_publisher(publisher)

    def header(self):
        return Header(stamp=self.node.get_clock().now().to_msg(), frame_id="optical")

    def result_of(self, camera, message):
        def found():
            return next((each for each in self.results if each.header == message.header), None)

        return self.until(found, lambda: camera.publish(message))

    def call(self, kind, name, **fields):
        client = self.node.create_client(kind, f"{self.name}/{name}")
        assert client.wait_for_service(30)
        response = self.wait(client.call_async(kind.Request(**fields)))
        self.node.destroy_client(client)
        return response

    def counts(self, camera=""):
        """From a report that was made after this call."""
        self.status(camera=camera)
        values = self.status(camera=camera)[1]
        return {key.removeprefix("frames_"): int(values[key]) for key in values if key.startswith(("frames", "depth"))}

    def wait(self, future, meanwhile=lambda: None):
        self.until(future.done, meanwhile)
        return future.result()

    def set(self, name, value):
        return self.wait(self.parameters.set_parameters([Parameter(name, value=value)])).results[0]

    def status(self, wanted=lambda _: True, meanwhile=lambda: None, camera=""):
        self.reports.clear()
        name = f"{self.name}/{camera}".rstrip("/")
        statuses = lambda: (each for report in self.reports for each in report.status if each.name == name)  # noqa: E731
        status = self.until(lambda: next(filter(wanted, statuses()), None), meanwhile)
        return status, {pair.key: pair.value for pair in status.values}


@contextmanager
def running(
    command, namespace, name="yolactedge", results="instances", service=(Segment, "segment"), waits=True, **options
):
    peer = Peer(namespace, name, results, service)
    peer.process = process = subprocess.Popen([*command, "-r", f"__ns:={namespace}"], **options)
    try:
        assert not waits or peer.client.wait_for_service(180)
        yield peer
    finally:
        peer.node.destroy_node()
        process.send_signal(signal.SIGINT)
        time.sleep(0.01)
        process.send_signal(signal.SIGINT)  # as ros2 launch can
        assert process.wait(30) == 0
