from itertools import cycle, islice

import cv2
import pytest
import torch

from instseg_ros import Segmenter
from instseg_ros.cli.main import main
from instseg_ros.io.sample import sample_clip
from instseg_ros.models.loading import load_model
from instseg_trainer.flow import fitting
from instseg_trainer.flow.snippets import Snippets
from instseg_trainer.loop import Place, train
from support import person_only


@pytest.mark.parametrize("source", ["video", "still"])
def test_any_checkpoint_gains_propagation_and_nothing_else_changes(source, tiny_file, tmp_path, street):
    cv2.imwrite(str(tmp_path / "still.png"), street[120])
    footage, output = sample_clip() if source == "video" else tmp_path, tmp_path / "flow.safetensors"
    assert main(["fit-flow", str(footage), "--model", str(tiny_file), "--steps", "4", "--output", str(output)]) == 0
    before, after = load_model(tiny_file).model.state_dict(), load_model(output)
    assert all(torch.equal(after.model.state_dict()[name], tensor) for name, tensor in before.items())
    assert "propagator.reduce.0#0" in after.calibration
    stream = Segmenter(output, backend="torch").stream()
    assert [stream(street[120]).keyframe for _ in range(2)] == [True, False]


def test_a_stopped_fit_goes_on_to_the_same_weights(tiny_file, tmp_path, monkeypatch):
    forward, steps, stop_at = fitting._FlowTask.forward, [], 8 + 6

    def counted(task, batch):
        steps.append(None)
        if len(steps) == stop_at:
            raise SystemExit
        return forward(task, batch)

    def fit(name):
        command = ["fit-flow", str(sample_clip()), "--model", str(tiny_file), "--steps", "8"]
        assert main([*command, "--output", str(tmp_path / name)]) == 0
        return load_model(tmp_path / name).model.state_dict()

    monkeypatch.setattr(fitting._FlowTask, "forward", counted)
    monkeypatch.setattr(fitting, "_KEPT_SNIPPETS", 2)
    whole = fit("whole.safetensors")
    with pytest.raises(SystemExit):
        fit("stopped.safetensors")
    resumed = fit("stopped.safetensors")
    assert len(steps) == stop_at + 4
    assert all(torch.equal(resumed[name], tensor) for name, tensor in whole.items())
    assert not list(tmp_path.glob(".*"))


def test_training_lowers_the_loss(starter):
    place = Place.find()
    task = fitting._FlowTask(
        person_only(starter, 160), fitting._untrained(256, 64), Snippets([sample_clip()], 160), 0, place
    )
    pairs = list(islice(task.batches(0), 4))
    task.batches = lambda _: cycle(pairs)

    @torch.no_grad()
    def loss():
        torch.manual_seed(0)
        with place.accelerator.autocast():
            return sum(sum(task(pair).values()) for pair in pairs)

    before = loss()
    task.network = train(task, 40, 0, place)
    assert loss() < 0.7 * before
