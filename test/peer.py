"""Driving a node in its own process, over DDS."""

import signal
import subprocess
import time
from contextlib import contextmanager

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.parameter import Parameter
from rclpy.parameter_client import AsyncParameterClient
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from instseg_ros.msg import InstanceArray
from instseg_ros.srv import Segment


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

    def wait(self, future, meanwhile=lambda: None):
        self.until(future.done, meanwhile)
        return future.result()

    def set(self, name, value):
        return self.wait(self.parameters.set_parameters([Parameter(name, value=value)])).results[0]

    def status(self, wanted=lambda _: True, meanwhile=lambda: None):
        self.reports.clear()
        statuses = lambda: (each for report in self.reports for each in report.status if each.name == self.name)  # noqa: E731
        status = self.until(lambda: next(filter(wanted, statuses()), None), meanwhile)
        return status, {pair.key: pair.value for pair in status.values}


@contextmanager
def running(command, namespace, name="yolactedge", results="instances", service=(Segment, "segment")):
    process, peer = subprocess.Popen([*command, "-r", f"__ns:={namespace}"]), Peer(namespace, name, results, service)
    try:
        assert peer.client.wait_for_service(180)
        yield peer
    finally:
        peer.node.destroy_node()
        process.send_signal(signal.SIGINT)
        time.sleep(0.01)
        process.send_signal(signal.SIGINT)  # as ros2 launch can
        assert process.wait(30) == 0
