"""The one training loop: every model, on one CPU or many GPUs."""

import copy
import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, TypeVar

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from torch import Tensor, nn
from torch.optim import Optimizer
from tqdm import tqdm

from instseg_ros.core.errors import ModelError
from instseg_ros.ops.losses import Sums

from .run_folder import Progress, RunFolder

Batch = TypeVar("Batch")
_SAVE_EVERY = 120.0  # seconds
_VALIDATIONS = 4


@dataclass(frozen=True)
class Place:
    """This process's part in a run."""

    accelerator: Accelerator

    @classmethod
    def find(cls) -> "Place":
        on_gpu = torch.cuda.is_available()
        has_bf16 = torch.cuda.is_bf16_supported(False) if on_gpu else torch.cpu._is_avx512_bf16_supported()
        handlers = [
            DistributedDataParallelKwargs(find_unused_parameters=True),
            InitProcessGroupKwargs(backend=None, timeout=timedelta(hours=6)),
        ]
        return cls(Accelerator(cpu=not on_gpu, mixed_precision="bf16" if has_bf16 else "no", kwargs_handlers=handlers))

    @property
    def device(self) -> torch.device:
        return self.accelerator.device

    @property
    def dtype(self) -> torch.dtype:
        """The quickest for convolutions here."""
        return torch.bfloat16 if self.accelerator.mixed_precision == "bf16" else torch.float32

    @property
    def leads(self) -> bool:
        return bool(self.accelerator.is_main_process)

    @property
    def workers(self) -> int:
        """Processes that prepare views. On a CPU they would only take cores from the network."""
        return (
            0 if self.device.type == "cpu" else min(max((os.cpu_count() or 1) // torch.cuda.device_count() - 1, 1), 12)
        )

    def slots(self, batch_size: int) -> range:
        """The positions in each batch that this process fills."""
        if batch_size % self.accelerator.num_processes:
            raise ModelError(f"{self.accelerator.num_processes} processes cannot share batches of {batch_size}")
        return range(self.accelerator.process_index, batch_size, self.accelerator.num_processes)

    def mean(self, value: Tensor) -> Tensor:
        """Over the processes, so that a loss is normalised as it would be in one."""
        return self.accelerator.reduce(value.detach(), "mean")

    def normalise(self, views: list[Sums]) -> dict[str, Tensor]:
        """Each loss over its weight, which is never so small that a batch of negatives takes a huge step."""
        totals = torch.stack([torch.stack([torch.stack(pair) for pair in each.values()]) for each in views]).mean(0)
        return dict(zip(views[0], totals[:, 0] / self.mean(totals[:, 1]).clamp(min=0.5), strict=True))


class Task(nn.Module, ABC, Generic[Batch]):
    """What is particular to one kind of training. Only `network` learns, and only it is saved."""

    network: nn.Module

    @abstractmethod
    def batches(self, first_step: int) -> Iterator[Batch]:
        """A step's batch must depend on nothing but the seed and the step, so that resuming is exact."""

    @abstractmethod
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Named losses, which are summed."""

    @abstractmethod
    def optimisers(self) -> list[Optimizer]:
        """At their peak rates."""

    def rate(self, step: int, steps: int) -> float:
        """The share of the peak rate: a warm-up, then a linear decay over the last 70%."""
        return min((step + 1) / min(150, steps / 8), 1, (1 - step / steps) / 0.7)

    def validate(self, network: nn.Module) -> dict[str, float]:
        """Scores of an averaged copy of `network`, if there is held-out data. The first decides which is best."""
        return {}


def train(task: Task[Any], steps: int, seed: int, place: Place, folder: RunFolder | None = None) -> nn.Module:
    """Return the averaged network. With a `folder`, keep checkpoints there and go on from the last one."""
    accelerator, network = place.accelerator, task.network
    task.to(place.device).to(memory_format=torch.channels_last)
    average, optimisers = copy.deepcopy(network).eval().requires_grad_(False), task.optimisers()
    peak_rates = [group["lr"] for each in optimisers for group in each.param_groups]
    parts = [network, average, *optimisers]
    progress = folder.restore(parts) if folder else Progress()
    learner, batches = accelerator.prepare_model(task), task.batches(progress.step)
    validate_at = {math.ceil(steps * (part + 1) / _VALIDATIONS) for part in range(_VALIDATIONS)}
    saved = time.monotonic()
    write_checkpoint: Callable[[], None] | None = None
    bar = tqdm(desc="training", total=steps, initial=progress.step, unit="step", mininterval=1, disable=not place.leads)
    for step in range(progress.step, steps):
        started = time.monotonic()
        batch = next(batches)
        torch.manual_seed(hash((seed, step)))
        loaded = time.monotonic()
        losses = learner(batch)
        network.zero_grad()
        accelerator.backward(sum(losses.values()))
        gradient_size = float(nn.utils.clip_grad_norm_(network.parameters(), 10))
        values = dict(zip(losses, place.mean(torch.stack(list(losses.values()))).tolist(), strict=True))
        if progress.has_diverged(values, gradient_size):
            kept = (
                f"The last good checkpoint is {folder.last}"
                if folder and folder.last.exists()
                else "Nothing was written"
            )
            raise ModelError(f"training diverged at step {step + 1}; lower the learning rate. {kept}")
        if write_checkpoint:  # only now are its weights known to be good
            write_checkpoint()
            write_checkpoint = None
        for group, peak in zip((group for each in optimisers for group in each.param_groups), peak_rates, strict=True):
            group["lr"] = peak * task.rate(step, steps)
        for optimiser in optimisers:
            optimiser.step()
        _update_average(average, network, max(20 / steps, 10 / (step + 10)))
        progress.record(values, loaded - started, time.monotonic() - started)
        bar.set_postfix(progress.recent, refresh=False)
        bar.update()
        if folder and place.leads and (step + 1 in validate_at or time.monotonic() - saved > _SAVE_EVERY):
            scores = task.validate(average) if step + 1 in validate_at else {}
            if scores:
                bar.write(f"step {step + 1}: " + ", ".join(f"{name} {value:.1f}" for name, value in scores.items()))
            write_checkpoint, saved = folder.snapshot(parts, average, progress, scores), time.monotonic()
    bar.close()
    if write_checkpoint:
        write_checkpoint()
    accelerator.free_memory()
    return average


@torch.no_grad()
def _update_average(average: nn.Module, network: nn.Module, share: float) -> None:
    for kept, new in zip(average.parameters(), network.parameters(), strict=True):
        if new.requires_grad:
            kept.lerp_(new, min(share, 1))
    for kept_buffer, new_buffer in zip(average.buffers(), network.buffers(), strict=True):
        kept_buffer.copy_(new_buffer)
