"""SAM 2.1's work on each frame: recall, decode, share out the pixels and memorise."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from instseg_ros.core.errors import BackendError
from instseg_ros.core.images import Image
from instseg_ros.core.instances import TrackState
from instseg_ros.models.base import Tensors
from instseg_ros.models.tracking import Engine, Points, Sighting, Tracks
from instseg_ros.ops.warp import resize

from .decoder import Decoded, Decoder
from .memory import Memoriser, Memory

_SAME_SHAPE = 0.03  # relative difference in aspect ratio


@dataclass
class _Track:
    memory: Memory
    aspect: float  # of its frames, all of which the model sees as squares
    unseen: int = 0


class Sam2Tracks(Tracks):
    def __init__(self, engine: Engine, decoder: Decoder, memorise: Memoriser, learns: bool, patience: int) -> None:
        self._engine, self._decoder, self._memorise = engine, decoder, memorise
        self._learns, self._patience = learns, patience
        self._tracks: dict[int, _Track] = {}
        self._last: tuple[Image, Tensors] | None = None

    def add(self, bgr: Image, masks: Mapping[int, Image]) -> None:
        levels = self._features(bgr)
        self._tracks |= {number: self._start(levels, mask) for number, mask in masks.items()}

    def mask_in_box(self, bgr: Image, corners: Points) -> NDArray[np.float32]:
        return _soft_mask(self._decoder.in_box(self._features(bgr), self._scaled(corners, bgr)).logits)

    def mask_at(self, bgr: Image, clicks: Points) -> NDArray[np.float32]:
        return _soft_mask(self._decoder.at_clicks(self._features(bgr), self._scaled(clicks, bgr)).logits)

    def remove(self, track_id: int) -> None:
        self._tracks.pop(track_id, None)

    def step(self, bgr: Image, ids: Collection[int]) -> dict[int, Sighting]:
        levels, aspect = self._features(bgr), bgr.shape[1] / bgr.shape[0]
        found = {
            number: self._follow(self._tracks[number].memory, levels)
            for number in ids
            if math.isclose(self._tracks[number].aspect, aspect, rel_tol=_SAME_SHAPE)
        }
        claims = {number: each.logits for number, each in found.items() if each.is_present}
        masks = dict(zip(claims, _share_out(list(claims.values())), strict=True))
        return {
            number: self._settle(self._tracks[number], found[number].quality, masks.get(number))
            if number in found
            else Sighting(TrackState.LOST)
            for number in ids
        }

    def _settle(self, track: _Track, quality: float, mask: NDArray[np.float32] | None) -> Sighting:
        if mask is not None and np.count_nonzero(mask > 0.5) > 1:
            track.unseen = 0
            return Sighting(TrackState.TRACKED, quality, mask)
        track.unseen += 1
        return Sighting(TrackState.LOST if track.unseen > self._patience else TrackState.OCCLUDED)

    def _start(self, levels: Tensors, mask: Image) -> _Track:
        shares = cv2.resize(mask, self._engine.size[::-1], interpolation=cv2.INTER_AREA)
        solid = torch.from_numpy(shares > shares.max() // 2)  # a thin object must not vanish
        square = solid[None, None].to(self._engine.device, torch.float32)
        memory = Memory(self._memorise(levels[2], square, True), self._decoder.pointer_of(levels, square))
        return _Track(memory, mask.shape[1] / mask.shape[0])

    def _follow(self, memory: Memory, levels: Tensors) -> Decoded:
        (recalled,) = self._engine.stages["recall"](levels[2], *memory.inputs())
        found = self._decoder.follow((*levels[:2], recalled))
        if self._learns:
            mask = resize(found.logits, self._engine.size).sigmoid() * found.is_present
            memory.add(self._memorise(levels[2], mask, found.is_present), found.pointer)
        return found

    def _features(self, bgr: Image) -> Tensors:
        """The last frame's are kept, because each of its prompts and seeds needs them."""
        if self._last is None or not np.array_equal(self._last[0], bgr):
            self._last = None  # the engine is about to write over them
            levels = self._engine.stages["features"](self._engine.prepare(bgr))
            if not float(levels[2].amax() - levels[2].amin()) > 0:
                raise BackendError("the engine gave values that are constant or not finite")
            self._last = bgr.copy(), levels
        return self._last[1]

    def _scaled(self, points: Points, bgr: Image) -> Tensor:
        return torch.from_numpy(points * self._engine.size[::-1] / bgr.shape[1::-1])


def _soft_mask(logits: Tensor) -> NDArray[np.float32]:
    """Linear in the logits, unlike a sigmoid, so that upsampling puts the edge where the model means it."""
    return (logits[0, 0] / 64 + 0.5).clamp(0, 1).cpu().numpy()


def _share_out(claims: list[Tensor]) -> list[NDArray[np.float32]]:
    """Each logit is capped at its lead over the best rival, so that a pixel has one owner at any scale."""
    if len(claims) < 2:
        return [_soft_mask(each) for each in claims]
    first, second = torch.stack(claims).topk(2, 0).values
    return [_soft_mask(each.minimum(each - second.where(each == first, first))) for each in claims]
