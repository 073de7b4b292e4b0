"""FRTM's work on each frame: score, refine, merge and learn."""

import copy
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from instseg_ros.core.errors import BackendError
from instseg_ros.core.images import Image
from instseg_ros.core.instances import TrackState
from instseg_ros.models.tracking import Engine, Points, Sighting, Tracks

from .augment import warped_pastes
from .identity import Evidence, Identity
from .samples import MIN_PIXELS, Memory, to_quadratic
from .target import TargetModel


class Schedule(NamedTuple):
    target_channels: int
    fit_iterations: tuple[int, ...]
    update_iterations: int
    update_interval: int
    memory_size: int
    memory_rate: float


@dataclass
class _Track:
    target: TargetModel
    seeded: TargetModel  # never updated
    memory: Memory
    identity: Identity
    samples: int  # starts at any count, so that objects take turns to update


def merge(probabilities: Tensor) -> Tensor:
    """From each object's own [N, H, W] to [1 + N, H, W], background first, in which only a pixel's owner is not 0."""
    objects = probabilities.clamp(1e-7, 1 - 1e-7)
    every = torch.cat((1 - objects.amax(0, keepdim=True), objects))
    odds = every / (1 - every)
    # Past a lead of 30 a rival's share is nothing, and exp would slow down on denormals.
    lead = odds - odds.amax(0)
    is_best = lead == 0
    if len(probabilities) > 1:  # the first of equals
        is_best &= is_best.cumsum(0, dtype=torch.uint8) == 1
    return is_best / lead.clamp_(min=-30).exp_().sum(0)


def _on_host(*evidence: Tensor) -> Evidence:
    return Evidence(*(each[0].cpu().numpy() for each in evidence))


class FrtmTracks(Tracks):
    def __init__(self, engine: Engine, schedule: Schedule, is_light: bool, learns: bool, patience: int) -> None:
        self._engine, self._schedule, self._is_light = engine, schedule, is_light
        self._learns, self._patience = learns, patience
        self._mask_size = tuple(side // (1 + is_light) for side in engine.size[::-1])
        self._turns = count()
        self._tracks: dict[int, _Track] = {}

    def add(self, bgr: Image, masks: Mapping[int, Image]) -> None:
        bgr = cv2.resize(bgr, self._engine.size[::-1])
        appearance = self._features(bgr)[0]
        self._tracks |= {number: self._start(bgr, appearance, self._shrink(mask)) for number, mask in masks.items()}

    def mask_in_box(self, bgr: Image, corners: Points) -> NDArray[np.float32]:
        (left, top), (right, bottom) = corners.round().astype(int)
        box = np.zeros(bgr.shape[:2], np.uint8)
        box[top:bottom, left:right] = 255
        appearance, reduced = self._features(bgr)
        inside = torch.from_numpy(self._shrink(box)).to(appearance.device) / 255
        target = TargetModel.random(appearance.shape[1], self._schedule.target_channels, appearance.device)
        target.fit(appearance, inside[None], self._schedule.fit_iterations[:1])
        hint = cv2.resize(box, appearance.shape[:1:-1], interpolation=cv2.INTER_AREA) / np.float32(255)
        return self._refine(target.scores(appearance), hint, reduced) * inside.cpu().numpy()

    def remove(self, track_id: int) -> None:
        self._tracks.pop(track_id, None)

    def step(self, bgr: Image, ids: Collection[int]) -> dict[int, Sighting]:
        appearance, reduced = self._features(bgr)
        claims = {}
        for number in ids:
            track = self._tracks[number]
            scores = track.target.scores(appearance)
            probabilities = self._refine(scores, track.identity.last_cover, reduced)
            evidence = _on_host(appearance, scores, track.seeded.scores(appearance))
            if (claim := track.identity.claim(evidence, probabilities)) is not None:
                claims[number] = claim
        merged = merge(torch.from_numpy(np.stack(list(claims.values()))))[1:] if claims else ()
        masks = dict(zip(claims, merged, strict=True))
        return {number: self._settle(self._tracks[number], masks.get(number), appearance) for number in ids}

    def _settle(self, track: _Track, mask: Tensor | None, appearance: Tensor) -> Sighting:
        identity = track.identity
        identity.settle(None if mask is None else mask.numpy())
        if mask is None or identity.state != TrackState.TRACKED:
            return Sighting(identity.state)
        if self._learns and identity.is_confident:
            cells = appearance.shape[2], appearance.shape[3]
            track.memory.add(track.target.project(appearance), to_quadratic(mask[None].to(appearance.device), cells))
            track.samples += 1
            if track.samples % self._schedule.update_interval == 0:
                track.target.update(track.memory, self._schedule.update_iterations)
        return Sighting(identity.state, identity.confidence, mask.numpy())

    def _start(self, bgr: Image, appearance: Tensor, mask: Image) -> _Track:
        schedule, device = self._schedule, appearance.device
        images, masks = zip(*warped_pastes(bgr, mask), strict=True)
        samples = torch.cat([appearance, *(self._features(image)[0] for image in images)])
        target = TargetModel.random(samples.shape[1], schedule.target_channels, device)
        labels = target.fit(
            samples, torch.from_numpy(np.stack((mask, *masks))).to(device) / 255, schedule.fit_iterations
        )
        memory = Memory(target.project(samples), labels, schedule.memory_size, schedule.memory_rate)
        target.update(memory, schedule.fit_iterations[-1])
        scores = target.scores(appearance)
        identity = Identity(_on_host(appearance, scores, scores), mask / np.float32(255), MIN_PIXELS, self._patience)
        return _Track(target, copy.copy(target), memory, identity, next(self._turns))

    def _shrink(self, mask: Image) -> Image:
        small = cv2.resize(mask, self._mask_size, interpolation=cv2.INTER_AREA)
        return cv2.convertScaleAbs(small, alpha=255 / max(int(small.max()), 1))  # a thin object must not vanish

    def _features(self, bgr: Image) -> tuple[Tensor, list[Tensor]]:
        """The appearance is a copy, and the reduced levels last until the next call."""
        appearance, *reduced = self._engine.stages["features"](self._engine.prepare(bgr))
        return appearance.to(torch.float32, memory_format=torch.contiguous_format, copy=True), reduced

    def _refine(self, scores: Tensor, last_cover: NDArray[np.float32], reduced: list[Tensor]) -> NDArray[np.float32]:
        hints = torch.cat((scores, torch.from_numpy(last_cover)[None].to(scores.device))) if self._is_light else scores
        logits = self._engine.stages["refine"](hints[None].to(reduced[0].dtype), *reduced)[0][0, 0].float()
        if not math.isfinite(float(logits.sum() / (logits.amax() - logits.amin()))):
            raise BackendError("the engine gave values that are constant or not finite")
        return logits.sigmoid().cpu().numpy()
