"""Fitting FeatFlowNet to a frozen YOLACT, with the model's own full inference as the teacher."""

import copy
import math
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from tqdm import tqdm

from instseg_ros.core.errors import ModelError
from instseg_ros.models.loading import LoadedModel
from instseg_ros.models.yolact import FlowConfig, Yolact
from instseg_ros.nn.flow import Features, MatchingPropagator
from instseg_ros.nn.fpn import merge
from instseg_ros.nn.stage import fold_batch_norms

from .flow_loss import flow_losses
from .muon import Muon
from .snippets import SNIPPET_LENGTH, Snippets

_BATCH = 4
_STEPS_PER_SNIPPET = 2
_KEPT_SNIPPETS = 100  # about 1.6 GB at 550 pixels
_LEARNING_RATE = 6e-4


def fit_flow(loaded: LoadedModel, inputs: Sequence[Path], steps: int, seed: int = 0) -> LoadedModel:
    """Return the model with new flow weights. Nothing else in it changes."""
    model = loaded.model
    if not isinstance(model, Yolact):
        raise ModelError(f"flow can be fitted to YOLACT models only, and this one is {model.config.family}")
    snippets = Snippets(inputs, model.config.input_size, seed)
    torch.manual_seed(seed)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    teacher = copy.deepcopy(model)
    fold_batch_norms(teacher)
    teacher.to(device, _fast_dtype(device)).to(memory_format=torch.channels_last)
    propagator = _train(teacher, _pairs(teacher, snippets, seed), steps)

    fitted = copy.deepcopy(model)
    # Rounded as it will be stored, so that the file gives what was measured.
    fitted.propagator = propagator.cpu().to(memory_format=torch.contiguous_format).half().float().requires_grad_(False)
    fitted.config = model.config.model_copy(update={"flow": FlowConfig(kind="matching")})
    return LoadedModel(fitted.eval(), {}, loaded.backbone)


def _fast_dtype(device: torch.device) -> torch.dtype:
    native = torch.cuda.is_bf16_supported(False) if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def _pairs(teacher: Yolact, snippets: Snippets, seed: int) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
    """Batches of a keyframe's and another frame's features. Each snippet's features serve many pairs."""
    random = np.random.default_rng(seed)
    kept: deque[tuple[Tensor, ...]] = deque(maxlen=_KEPT_SNIPPETS)
    like = next(teacher.parameters())
    while True:
        images = torch.from_numpy(np.stack(snippets.draw())).flip(3).to(like)
        with torch.no_grad():
            kept.append(
                tuple(torch.cat(level) for level in zip(*map(teacher.full_trunk, images.split(1)), strict=True))
            )
        for _ in range(_STEPS_PER_SNIPPET):
            picks = [(kept[random.integers(len(kept))], random.permutation(SNIPPET_LENGTH)) for _ in range(_BATCH)]
            key, current = (
                [
                    torch.cat([snippet[level][order[role], None] for snippet, order in picks]).contiguous(
                        memory_format=torch.channels_last
                    )
                    for level in range(3)
                ]
                for role in range(2)
            )
            yield key, current


def _untrained(channels: int) -> MatchingPropagator:
    """A propagator that starts as a plain warp along the matches."""
    propagator = MatchingPropagator(channels)
    flow_net = propagator.flow_net
    for layer in propagator.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, a=0.1)
    nn.init.orthogonal_(propagator.embed.weight)
    for module in (flow_net.pred2, flow_net.pred3, propagator.refine_convs):
        for parameter in module.parameters():
            nn.init.zeros_(parameter)
    return propagator


def _losses(
    teacher: Yolact, propagator: MatchingPropagator, key: list[Tensor], current: list[Tensor]
) -> dict[str, Tensor]:
    with torch.autocast(key[0].device.type, torch.bfloat16, enabled=key[0].dtype == torch.bfloat16):
        features, *_ = propagator(current[0], *propagator.describe(key[0]), *key[1:])
    return flow_losses(teacher, features, Features(merge(*current[:2]), *current[1:]))


def _train(teacher: Yolact, pairs: Iterator[tuple[list[Tensor], list[Tensor]]], steps: int) -> MatchingPropagator:
    like = next(teacher.parameters())
    propagator = _untrained(teacher.config.channels).to(like.device).to(memory_format=torch.channels_last)
    average = AveragedModel(propagator, multi_avg_fn=get_ema_multi_avg_fn(max(1 - 20 / steps, 0)))
    wide = [each for each in propagator.parameters() if each.ndim == 4 and len(each) > 2]
    rest = [each for each in propagator.parameters() if each.ndim < 4 or len(each) <= 2]
    optimisers = Muon(wide, _LEARNING_RATE, 0.1, like.dtype), torch.optim.AdamW(rest, _LEARNING_RATE / 2)
    schedules = [LambdaLR(each, lambda step: min((step + 1) / 30, 1, 1.5 * (1 - step / steps))) for each in optimisers]
    recent: dict[str, float] = {}
    progress = tqdm(range(steps), "fitting flow", unit="step", mininterval=1)
    for step, (key, current) in zip(progress, pairs, strict=False):
        losses = _losses(teacher, propagator, key, current)
        propagator.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        if not math.isfinite(nn.utils.clip_grad_norm_(propagator.parameters(), 1)):
            raise ModelError(f"fitting diverged at step {step}; nothing was written")
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
        average.update_parameters(propagator)
        share = max(1 / (step + 1), 0.01)
        recent = {name: recent.get(name, 0) * (1 - share) + loss.item() * share for name, loss in losses.items()}
        progress.set_postfix(recent, refresh=False)
    propagator.load_state_dict(average.module.state_dict())
    return propagator
