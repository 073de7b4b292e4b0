"""A run's checkpoints, and the state that lets it go on after a kill."""

import io
import logging
import math
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from torch import nn

from instseg_ros.core.errors import InputError, first_line
from instseg_ros.core.files import write_atomically
from instseg_ros.models.checkpoint import digest_tensors
from instseg_ros.models.loading import LoadedModel

from .data.prepared import Prepared
from .settings import Plan, Training

_log = logging.getLogger("instseg_ros.trainer")
STATE_VERSION = 1
_CURVE_STEP = 10
_DIVERGED = 100  # times the first loss


class Progress(BaseModel):
    step: int = 0
    first_loss: float | None = None
    recent: dict[str, float] = {}
    losses: dict[int, dict[str, float]] = {}  # by step
    scores: dict[int, dict[str, float]] = {}
    best: float | None = None
    seconds: float = 0
    loading_seconds: float = 0

    def has_diverged(self, losses: dict[str, float], gradient_size: float) -> bool:
        total = sum(losses.values())
        self.first_loss = self.first_loss or total
        return not math.isfinite(total + gradient_size) or total > _DIVERGED * max(self.first_loss, 1)

    def record(self, losses: dict[str, float], loading_seconds: float, seconds: float) -> None:
        self.step += 1
        share = max(1 / self.step, 0.03)
        self.recent = {name: self.recent.get(name, 0) * (1 - share) + loss * share for name, loss in losses.items()}
        self.seconds += seconds
        self.loading_seconds += loading_seconds
        if self.step % _CURVE_STEP == 1:
            self.losses[self.step] = self.recent


def identify(start: LoadedModel, data: Prepared, settings: Training, plan: Plan) -> dict[str, Any]:
    """All that must be the same for a run to go on."""
    return (
        plan._asdict()
        | settings.model_dump(include={"input_size", "flip"})
        | {"data": [data.store.digest.hex(), len(data.training), data.class_names]}
        | {"model": digest_tensors(start.model.state_dict())}
    )


class RunFolder:
    def __init__(self, path: Path, settings: dict[str, Any], export: Callable[[nn.Module], LoadedModel]) -> None:
        self.path, self._settings, self._export = path, settings, export
        self.last, self.best, self._state = path / "last.safetensors", path / "best.safetensors", path / "state.pt"
        self.progress = Progress()

    @property
    def result(self) -> Path:
        """The best checkpoint, or the last if no image is held out."""
        return self.best if self.best.exists() else self.last

    def restore(self, parts: Sequence[Any]) -> Progress:
        if not self._state.exists():
            if found := next(self.path.glob("[!.]*.safetensors"), None):
                raise InputError(f"{found} would be overwritten; give another --output")
            return self.progress
        try:
            state = torch.load(self._state, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
            raise InputError(f"{self._state} is damaged ({first_line(error)}); give another --output") from error
        if state["version"] != STATE_VERSION:
            raise InputError(f"{self._state} has version {state['version']}; this instseg_ros reads {STATE_VERSION}")
        if changed := [name for name, value in self._settings.items() if state["settings"].get(name) != value]:
            raise InputError(
                f"{self.path} holds a run with other {', '.join(changed)}. Repeat its command to go on, or give "
                "another --output"
            )
        for part, content in zip(parts, state["parts"], strict=False):
            part.load_state_dict(part.state_dict() | content)
        self.progress = Progress.model_validate(state["progress"])
        _log.info("going on from step %d", self.progress.step)
        return self.progress

    def snapshot(
        self, parts: Sequence[Any], average: nn.Module, progress: Progress, scores: dict[str, float]
    ) -> Callable[[], None]:
        """Return a function that writes the run as it stands now."""
        is_best = bool(scores) and next(iter(scores.values())) >= (progress.best or 0)
        if scores:
            progress.scores[progress.step] = scores
        if is_best:
            progress.best = next(iter(scores.values()))
        exported, state = self._export(average), self._serialise(parts, progress)

        def write() -> None:
            if not self._state.exists():  # marks the folder as this run's
                write_atomically(self._state, self._serialise([], Progress()))
            for path in (self.last, self.best)[: 1 + is_best]:
                exported.save(path, self_contained=False)
            write_atomically(self._state, state)  # last, so that a kill between two files only repeats some steps

        return write

    def _serialise(self, parts: Sequence[Any], progress: Progress) -> bytes:
        # Frozen weights come from the starting model, whose digest is among the settings.
        frozen = {name for network in parts[:1] for name, each in network.named_parameters() if not each.requires_grad}
        state = {
            "version": STATE_VERSION,
            "settings": self._settings,
            "parts": [{name: each for name, each in part.state_dict().items() if name not in frozen} for part in parts],
            "progress": progress.model_dump(),
        }
        torch.save(state, content := io.BytesIO())
        return content.getvalue()
