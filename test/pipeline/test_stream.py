from dataclasses import replace

import numpy as np
import pytest

from instseg_ros import Segmenter
from instseg_ros.core.errors import InputError
from instseg_ros.pipeline.runner import Outcome
from instseg_ros.pipeline.stream import Stream
from support import iou, random_instances


def reasons(stream, frames, stamps=None):
    found = []
    for frame, stamp in zip(frames, stamps or [None] * len(frames), strict=True):
        assert stream(frame, stamp).keyframe == (stream.keyframe_reason is not None)
        found.append(stream.keyframe_reason)
    return found


def test_a_still_scene_follows_the_interval(tuned, street):
    assert reasons(tuned.stream(3), [street[120]] * 5) == ["first frame", None, None, "interval", None]


def test_a_cut_is_run_in_full(tuned, street):
    stream = tuned.stream()
    assert reasons(stream, street[135:139]) == ["first frame", None, "scene cut", None]


def test_a_cut_that_keeps_the_colours_is_caught_by_the_warp(tuned, street):
    faint = [frame // 4 + 100 for frame in street[136:138]]
    assert np.abs(faint[0].astype(int) - faint[1]).mean() < 20
    assert reasons(tuned.stream(), faint) == ["first frame", "scene cut"]


def test_the_second_run_after_a_failed_warp_goes_to_a_newer_frame(tuned, street):
    stream, faint = tuned.stream(), [frame // 4 + 100 for frame in street[136:139]]
    results = [Stream.advance([stream], [frame], [None], are_outdated=lambda: True) for frame in faint]
    assert [[each.keyframe for each in found] for found in results] == [[True], [], [True]]


def test_an_object_that_appears_in_a_blank_scene_is_found_at_once(tuned, street):
    stream = tuned.stream()
    assert reasons(stream, [np.zeros_like(street[0])] * 2) == ["first frame", None]
    assert "person" in stream(street[120]).names


def test_size_and_time_force_keyframes(tuned, street):
    frames = [street[120]] * 5 + [street[120][:, :600]]
    expected = ["first frame", None, "time jump", None, "time gap", "size change"]
    assert reasons(tuned.stream(), frames, [10, 10.1, 3, 3.1, 9, 9.1]) == expected


def test_propagated_masks_follow_the_camera(tuned, street):
    stream = tuned.stream()
    first = stream(street[120][:, 60:560])
    moved = stream(street[120][:, 20:520])
    before, after = (each[each.names.index("person")].masks()[0] for each in (first, moved))
    assert not moved.keyframe
    assert iou(after, np.roll(before, 40, 1)) > 0.75


def test_streams_and_stills_do_not_disturb_each_other(tuned, street):
    alone, interleaved, other = (tuned.stream() for _ in range(3))
    expected = [alone(frame).scores.tolist() for frame in street[120:123]]
    for frame, scores in zip(street[120:123], expected, strict=True):
        assert interleaved(frame).scores.tolist() == scores
        other(street[200])
        tuned(street[10])


@pytest.mark.parametrize(
    ("scene_error", "instance_error", "score", "expected"),
    [
        (0.1, 0.1, 0.6, "full warp warp warp warp"),
        (0.1, 0.6, 0.6, "full warp full warp full"),
        (0.1, 0.1, 0.4, "full warp full warp full"),
        (0.9, 0.1, 0.6, "full warp full full full full"),  # endless cuts stop costing both paths
    ],
)
def test_poor_warps_renew_the_keyframe(scene_error, instance_error, score, expected):
    runs = []

    def run(frames, memory, remember):
        runs.append("warp" if memory else "full")
        result = replace(
            random_instances(np.random.default_rng(0), (4, 4), 1), scores=np.array([score if memory else 1])
        )
        return Outcome([result], scene_error, instance_error, ("memory",), {})

    stream = Stream(run, 0.5, 5)
    for _ in range(5):
        stream(np.zeros((4, 4, 3), np.uint8))
    assert runs == expected.split()


def test_no_flow_weights_means_full_frames_and_says_so(tiny_file, street, caplog):
    stream = Segmenter(tiny_file, backend="torch").stream(5)
    assert reasons(stream, street[:2]) == ["no flow weights"] * 2
    assert "no flow weights, so every frame runs in full" in caplog.text


@pytest.mark.parametrize("interval", [0, 101, 2.5])
def test_bad_intervals(tuned, interval):
    with pytest.raises(InputError, match="keyframe_interval"):
        tuned.stream(interval)


def test_a_batch_stream_equals_separate_streams(reference, street):
    batch, singles = reference.batch_stream(), [reference.stream(), reference.stream()]
    for frames in ((street[120], street[200]), (street[121], street[201])):
        for result, stream, frame in zip(batch(frames), singles, frames, strict=True):
            np.testing.assert_allclose(result.scores, stream(frame).scores, atol=0.02)
    assert not result.keyframe


def test_scores_do_not_flicker_in_a_still_scene(tuned, street):
    stream = tuned.stream()
    key, propagated = stream(street[125]), stream(street[125])
    assert not propagated.keyframe
    assert len(key) >= 2
    assert propagated.scores[:2].tolist() == key.scores[:2].tolist()
