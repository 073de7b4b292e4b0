"""The node as its own process, driven over DDS."""

import subprocess
import sys
import time

import cv2
import numpy as np
import pytest

rclpy = pytest.importorskip("rclpy")

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header

from instseg_ros.io.frames import Video
from instseg_ros.io.sensors import to_bgr
from instseg_ros.io.writing import video_writer
from instseg_ros.ros.images import byte_field, to_message
from instseg_ros.ros.messages import decode_instances
from instseg_ros.srv import Segment
from peer import NODE, is_balanced, running


@pytest.fixture(scope="module")
def peer(tuned, tmp_path_factory):
    parameters = tmp_path_factory.mktemp("node") / "parameters.yaml"
    parameters.write_text("/**:\n  ros__parameters:\n    max_detections: 6\n    classes: []\n")
    with running([*NODE, "--params-file", str(parameters), "-p", "use_sim_time:=true"], "/robot") as peer:
        yield peer


def test_silence_is_explained(peer):
    status, values = peer.status()
    assert (status.level, status.message) == (DiagnosticStatus.WARN, "nothing publishes /robot/image")
    assert values["propagation"] == "available"
    response = peer.wait(peer.client.call_async(Segment.Request(timeout=0.2)))
    assert not response.success
    assert "no camera frame" in response.message


def test_every_output_shows_what_the_python_api_finds(peer, tuned, street):
    pictures = [peer.listen(Image, f"yolactedge/{name}") for name in ("instance_image", "class_image", "overlay")]
    assert peer.set("keyframe_interval", 1).successful
    message, expected = to_message(street[120], peer.header()), tuned(street[120])
    with peer.camera() as camera:
        result = peer.result_of(camera, message)
        peer.until(lambda: all(pictures), lambda: camera.publish(message))
    assert peer.set("keyframe_interval", 5).successful
    assert "person" in expected.names
    assert np.array_equal(decode_instances(result).masks(), expected.masks())
    instance_image, class_image, overlay = (each[0] for each in pictures)
    ids = np.array([0, *decode_instances(result).ids])[expected.instance_image()]
    for picture, pixels in ((instance_image, ids), (class_image, expected.class_image())):
        assert (picture.encoding, picture.header) == ("mono16", message.header)
        assert np.array_equal(np.frombuffer(picture.data, "<u2").reshape(pixels.shape), pixels)
    assert (to_bgr(overlay) != street[120]).any(2)[expected.masks().any(0)].mean() > 0.9


def test_video_is_propagated_and_blank_frames_are_published(peer, street):
    with peer.camera() as camera:
        results = [peer.result_of(camera, to_message(frame, peer.header())) for frame in street[120:126]]
        blank = peer.result_of(camera, to_message(np.zeros((48, 64, 3), np.uint8), peer.header()))
    assert any(not each.keyframe and "person" in decode_instances(each).names for each in results)
    assert (len(blank.instances), blank.image_width, blank.header.frame_id) == (0, 64, "optical")


def test_best_effort_and_compressed_cameras(peer, street):
    small, jpeg = cv2.resize(street[120], (320, 136)), byte_field(cv2.imencode(".jpg", street[120])[1])
    with peer.camera(qos=qos_profile_sensor_data) as camera:
        assert "person" in decode_instances(peer.result_of(camera, to_message(small, peer.header()))).names
    with peer.camera(CompressedImage, "image/compressed", qos_profile_sensor_data) as camera:
        message = CompressedImage(header=peer.header(), format="jpeg", data=jpeg)
        assert "person" in decode_instances(peer.result_of(camera, message)).names


def test_settings_change_live_and_bad_ones_are_refused(peer, street):
    def names():
        request = Segment.Request(image=to_message(street[120], peer.header()))
        return decode_instances(peer.wait(peer.client.call_async(request)).result).names

    assert peer.set("score_threshold", 0.02).successful
    assert len(names()) == 6
    for classes in ("bicycle", ["Bicycle"]):
        assert peer.set("classes", classes).successful
        assert set(names()) == {"bicycle"}
    for name, value in (
        ("classes", "bike"),
        ("score_threshold", 2.0),
        ("score_threshold", "high"),
        ("keyframe_interval", 0),
        ("backend", "torch"),
    ):
        refusal = peer.set(name, value)
        assert not refusal.successful
        assert refusal.reason
    assert set(names()) == {"bicycle"}
    assert peer.set("score_threshold", 1).successful
    assert names() == []
    assert peer.set("score_threshold", 0.3).successful
    assert peer.set("classes", "").successful


def test_the_service_takes_the_next_frame_or_many_images(peer, street):
    with peer.camera() as camera:
        future = peer.client.call_async(Segment.Request(timeout=30.0))
        response = peer.wait(future, lambda: camera.publish(to_message(street[120], peer.header())))
    assert response.success
    assert "person" in decode_instances(response.result).names
    images = [to_message(street[120][:40, :width], Header(frame_id=str(width))) for width in range(50, 55)]
    futures = [peer.client.call_async(Segment.Request(image=image)) for image in images]
    assert [(r.image_width, r.header.frame_id) for r in (peer.wait(f).result for f in futures)] == [
        (w, str(w)) for w in range(50, 55)
    ]


def test_bad_frames_are_reported_and_survived(peer, street):
    with peer.camera() as camera:
        for encoding, cause in (("bgr8", "data has 3 bytes"), ("h264", "unsupported encoding 'h264'")):
            bad = Image(header=Header(frame_id="bad"), height=4, width=4, step=12, encoding=encoding, data=[1, 2, 3])
            status, _ = peer.status(
                lambda each, cause=cause: cause in each.message, lambda bad=bad: camera.publish(bad)
            )
            assert status.level == DiagnosticStatus.WARN
            response = peer.wait(peer.client.call_async(Segment.Request(image=bad)))
            assert not response.success
            assert cause in response.message
        assert peer.result_of(camera, to_message(street[120], peer.header())).instances
    assert all(each.header.frame_id != "bad" for each in peer.results)


def test_the_newest_frame_wins_and_all_are_counted(peer, street):
    with peer.camera() as camera:
        peer.result_of(camera, to_message(street[120], peer.header()))
        for frame in street[100:130]:
            camera.publish(last := to_message(frame[:100, :200], peer.header()))
            time.sleep(0.004)
        peer.until(lambda: peer.results[-1].header == last.header)
    counts = peer.counts()
    assert counts["dropped"] > 0
    assert is_balanced(counts)


def test_a_backend_that_breaks_is_an_error_and_not_an_empty_scene(tiny_file, street):
    code = """
from instseg_ros.models.yolact import Yolact
from instseg_ros.ros.node import main
decode = Yolact.decode
Yolact.decode = lambda self, outputs, query: decode(self, [each * float("nan") for each in outputs], query)
raise SystemExit(main())
"""
    command = [sys.executable, "-c", code, "--ros-args", "-p", f"model:={tiny_file}", "-p", "backend:=torch"]
    with running(command, "/broken") as peer, peer.camera() as camera:
        message = to_message(street[120], peer.header())
        status, _ = peer.status(lambda each: each.level == DiagnosticStatus.ERROR, lambda: camera.publish(message))
        assert "not finite" in status.message
        assert not peer.results


@pytest.mark.parametrize(
    ("parameter", "cause"), [("weights:=gone.pth", "no weights file"), ("score_threshold:=30.0", "score_threshold")]
)
def test_a_node_that_cannot_start_says_why(parameter, cause):
    done = subprocess.run([*NODE, "-p", parameter], capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 1
    assert cause in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


def test_the_demo(tuned, street, tmp_path):
    clip, output = tmp_path / "my: ride #1.mp4", tmp_path / "overlay.mp4"
    with video_writer(clip, 10, street[0].shape[:2]) as write:
        for frame in street[112:136]:
            write(frame)
    command = [sys.executable, "-m", "instseg_ros.ros.demo", clip, "--output", output]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180, check=False)
    assert done.returncode == 0, done.stderr
    assert "person" in done.stdout
    assert " 0 of them propagated" not in done.stdout
    assert len(list(Video.open(output).frames())) > 25
