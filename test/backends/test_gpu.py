"""The paths that only a GPU can run."""

import numpy as np
import pytest
import torch

from instseg_ros import Segmenter, Tracker
from instseg_ros.core.errors import BackendError
from support import assert_same_objects, iou

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(scope="module", params=["torch fp16", "tensorrt fp16", "tensorrt int8"])
def on_gpu(request, starter):
    backend, precision = request.param.split()
    try:
        return Segmenter(starter, backend=backend, precision=precision, score_threshold=0.1)
    except BackendError as error:
        if "not installed" in str(error) or "do not run on" in str(error):
            pytest.skip(str(error))
        raise


def test_graph_replays_follow_their_input(on_gpu, reference, street):
    stream, frames = on_gpu.stream(), street[118:132]
    results = [stream(frame) for frame in frames]
    assert sum(not result.keyframe for result in results) >= 6
    assert sum(assert_same_objects(got, reference(frame), 0.6, 0.4) for got, frame in zip(results, frames, strict=True))
    assert len(on_gpu(np.zeros_like(frames[0]))) == 0


def test_a_batch_equals_its_frames_alone(on_gpu, street):
    frames = street[118:134:2]
    stream = on_gpu.batch_stream(1)
    for _ in range(3):  # plain, recorded, replayed
        results = stream(frames)
    assert sum(assert_same_objects(got, on_gpu(frame), 0.9, 0.1) for got, frame in zip(results, frames, strict=True))


def test_tracking(on_gpu, stage):
    tracker = Tracker(backend=on_gpu.backend, precision=on_gpu.precision)
    tracker.seed(*stage.show(("face", 150, 200)))
    for x in range(160, 300, 10):
        bgr, truth = stage.show(("face", x, 200))
        assert iou(tracker(bgr).masks()[0], truth == 1) > 0.8
