import json

import cv2
import numpy as np
import pytest
from rosbags.rosbag2 import Reader, StoragePlugin, Writer

from instseg_ros.cli.main import main
from instseg_ros.io.bags import typestore


@pytest.fixture(autouse=True)
def loaded_once(monkeypatch, tuned):
    monkeypatch.setattr("instseg_ros.cli.segment.make_segmenter", lambda _: tuned)


def record(path, frames, storage, damaged=False):
    """A raw camera, a compressed one and depth."""
    store = typestore()
    raw, compressed = (store.types[f"sensor_msgs/msg/{name}"] for name in ("Image", "CompressedImage"))
    with Writer(path, version=8, storage_plugin=storage) as writer:
        kinds = {"/left/image": raw, "/right/image/compressed": compressed, "/left/depth": raw}
        connections = [writer.add_connection(topic, kind.__msgtype__, typestore=store) for topic, kind in kinds.items()]
        for index, frame in enumerate(frames):
            stamp = store.types["builtin_interfaces/msg/Time"](7, index * 40_000_000)
            header, (height, width, _) = store.types["std_msgs/msg/Header"](stamp, "optical"), frame.shape
            messages = (
                raw(header, height, width, "bgr8", 0, 3 * width, frame.ravel()),
                compressed(header, "jpeg", cv2.imencode(".jpg", frame[:, ::-1])[1].ravel()),
                raw(header, 2, 2, "16UC1", 0, 4, np.ones(8, np.uint8)),
            )
            for connection, message in zip(connections, messages, strict=True):
                content = bytes(store.serialize_cdr(message, connection.msgtype))
                writer.write(connection, 10**9 + index, content[:50] if damaged and index == 1 else content)
    return path


def segment(source, output, *options):
    code = main(["segment", str(source), "--output", str(output), *options])
    return code, json.loads((output / "results.json").read_text())


def test_every_form_of_bag_gives_what_a_stream_does(tuned, street, tmp_path):
    frames, stream = street[120:124], tuned.stream()
    expected = [stream(frame, index / 25) for index, frame in enumerate(frames)]
    mcap, sqlite = (record(tmp_path / each.name, frames, each) for each in (StoragePlugin.MCAP, StoragePlugin.SQLITE3))
    runs = [
        segment(each, tmp_path / "out", "--write-bag")
        for each in (mcap, *mcap.glob("*.mcap"), sqlite, *sqlite.glob("*.db3"))
    ]
    assert len(runs) == 4
    assert all(run == (0, runs[0][1]) for run in runs)
    left = [each for each in runs[0][1] if each["topic"] == "/left/image"]
    assert [each["track_id"] for each in left] == [number for each in expected for number in each.ids] != []
    assert sorted(each.name for each in (tmp_path / "out/overlays").iterdir()) == [
        "left.image.mp4",
        "right.image.compressed.mp4",
    ]
    with Reader(tmp_path / "out/results_bag") as reader:
        written = [
            content for connection, _, content in reader.messages() if connection.topic == "/left/image/instances"
        ]
        assert reader.message_count == 8
    serialization = pytest.importorskip("rclpy.serialization")
    from instseg_ros.msg import InstanceArray
    from instseg_ros.ros.messages import decode_instances

    for content, result in zip(written, expected, strict=True):
        message = serialization.deserialize_message(bytes(content), InstanceArray)
        assert message.header.stamp.sec == 7
        assert np.array_equal(decode_instances(message).masks(), result.masks())


def test_faults_are_named_and_the_rest_is_kept(street, tmp_path, capsys):
    bag = record(tmp_path / "bag", street[120:123], StoragePlugin.MCAP, damaged=True)
    code, results = segment(bag, tmp_path / "out", "--topic", "left/image")
    assert (code, {each["stamp"]["nanosec"] for each in results}) == (1, {0, 80_000_000})
    assert "1 of 3 frames could not be read" in capsys.readouterr().err
    (cut := tmp_path / "cut.MCAP").write_bytes(next(bag.glob("*.mcap")).read_bytes()[:100_000])
    for arguments, cause in (([bag, "--topic", "/rear"], "it has them on: /left/depth"), ([cut], "mcap recover")):
        assert main(["segment", *map(str, arguments), "--output", str(tmp_path / "out")]) == 1
        assert cause in capsys.readouterr().err
    assert json.loads((tmp_path / "out/results.json").read_text()) == results


def test_real_robots_bags(shared, tmp_path, capsys):
    for name, cameras in (("robocodec_test_0", 4), ("robocodec_test_10", 2)):
        assert segment(shared / f"data/bags/{name}.mcap", tmp_path / name)[0] == 0
        assert capsys.readouterr().out.startswith(f"{cameras} frames")
