"""`make soak`: floods a node from two cameras, one with depth, and judges result age, memory and the counts."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from itertools import count

import cv2
import numpy as np
import psutil

from instseg_ros.core.process import tune_process
from instseg_ros.core.transport import THIS_MACHINE_ONLY, large_image_transport

os.environ |= THIS_MACHINE_ONLY | large_image_transport()

import rclpy
from sensor_msgs.msg import CameraInfo, Image

from instseg_ros.io.frames import Video
from instseg_ros.io.sample import sample_clip
from instseg_ros.io.sensors import seconds
from instseg_ros.msg import InstanceArray, Object3DArray
from instseg_ros.ros.images import to_message
from instseg_ros.srv import Segment
from peer import camera_info, flat_depth, is_balanced, node_with, running

CAMERAS, SIZE, SPEED_UP = ("front", "rear"), (480, 640), 10
WARM_UP = 0.1  # of the run


def clip():
    frames = Video.open(sample_clip()).frames()
    return [to_message(cv2.resize(frame, SIZE[::-1]), Image().header) for frame in frames]


def flood(namespace, rate):
    """The cameras' process. The footage plays at its own speed, with frames repeated."""
    node = rclpy.create_node("cameras", namespace=namespace)
    cameras = [node.create_publisher(Image, f"{name}/image", 1) for name in CAMERAS]
    depths, infos = (
        node.create_publisher(Image, "front/depth", 1),
        node.create_publisher(CameraInfo, "front/camera_info", 1),
    )
    frames, started = clip(), time.monotonic()
    depth, info = flat_depth(frames[0].header, SIZE), camera_info(SIZE)
    for turn in count():
        time.sleep(max(started + turn / rate - time.monotonic(), 0))
        for place, camera in enumerate(cameras):
            frame = frames[int(25 * (time.monotonic() - started) + 100 * place) % len(frames)]
            frame.header.stamp = node.get_clock().now().to_msg()
            camera.publish(frame)
            if not place:
                depth.header = frame.header
                depths.publish(depth)
                infos.publish(info)


def inference_time(peer):
    """The mean on an idle node, over the clip."""
    times, results = [], peer.listen(InstanceArray, "yolactedge/front/instances")
    peer.results = results
    with peer.camera(topic="front/image") as camera:
        for frame in clip()[::2]:
            frame.header, started = peer.header(), time.monotonic()
            peer.result_of(camera, frame)
            times.append(time.monotonic() - started)
    peer.node.destroy_subscription(list(peer.node.subscriptions)[-1])
    return statistics.mean(times[5:])


def soak(minutes, cores):
    namespace = f"/soak_{os.getpid()}"
    command = [*(["taskset", "-c", cores] if cores else []), *node_with(cameras=",".join(CAMERAS))]
    with running(command, namespace, service=(Segment, "front/segment")) as peer:
        inference, process = inference_time(peer), psutil.Process(peer.process.pid)
        ages, memory, located = [], [], []

        def note_age(message):
            ages.append(peer.node.get_clock().now().nanoseconds * 1e-9 - seconds(message.header.stamp))

        for name in CAMERAS:
            peer.node.create_subscription(InstanceArray, f"yolactedge/{name}/instances", note_age, 10)
        peer.node.create_subscription(Object3DArray, "yolactedge/front/objects", lambda _: located.append(1), 10)
        with subprocess.Popen([sys.executable, __file__, "--flood", namespace, str(SPEED_UP / inference)]) as cameras:
            try:
                peer.until(lambda: ages and located)
                ages.clear()
                end = time.monotonic() + 60 * minutes
                peer.until(
                    lambda: time.monotonic() > end, lambda: memory.append(process.memory_info().rss), 61 * minutes + 1
                )
            finally:
                cameras.terminate()
        counts = {name: peer.counts(name) for name in CAMERAS}
    tenth = round(WARM_UP * len(memory))
    early, late = (statistics.median(part) for part in (memory[tenth : 2 * tenth], memory[-tenth:]))
    ratios = np.array(ages) / inference
    report = {
        "inference_ms": 1000 * inference,
        "received_hz": [each["received"] / 60 / minutes for each in counts.values()],
        "results": len(ages),
        "age_in_inferences": {
            name: np.quantile(ratios, q) for name, q in (("median", 0.5), ("p99.9", 0.999), ("max", 1))
        },
        "results_over_three": int((ratios >= 3).sum()),
        "memory_mb": [early / 1e6, late / 1e6],
        "counts": counts,
    }
    checks = {
        "age": ratios.max() < 3,
        "memory": late < 1.02 * early,
        "counts": all(is_balanced(each) and not each["failed"] for each in counts.values()),
    }
    return report | {"missed": [name for name, is_met in checks.items() if not is_met]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--cores", help="Keep the node to these, as taskset names them.")
    parser.add_argument("--flood", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    tune_process()
    rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)
    if arguments.flood:
        flood(arguments.flood[0], float(arguments.flood[1]))
    outcome = soak(arguments.minutes, arguments.cores)
    print(json.dumps(outcome, indent=1))
    sys.exit(bool(outcome["missed"]))
