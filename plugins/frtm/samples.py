"""The weighted memory of labelled frames that a target model is fitted to.

The loss compares upsampled scores with a mask at every pixel. It is quadratic in the scores, and bilinear upsampling
couples only neighbouring cells, so each mask is stored as that quadratic: a 3x3 stencil and a pull for each cell.
The loss is the same, and fitting never touches a full-size image.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

MIN_PIXELS = 10
_MIN_FOREGROUND_WEIGHT = 0.1


class Quadratic(NamedTuple):
    """scores . (stencil * scores) - 2 scores . pull + constant, for each of K samples."""

    stencil: Tensor  # [K, 9, h, w]
    pull: Tensor  # [K, h, w]
    constant: Tensor  # [K]


def pixel_weights(masks: Tensor) -> Tensor:
    """For each pixel's squared error, such that a small object still has a tenth of the weight."""
    inside = (masks > 0.5).float()
    share = inside.mean((1, 2), keepdim=True).clamp(1e-9, 1 - 1e-6)
    wanted = torch.where(share * inside[0].numel() < MIN_PIXELS, share, share.clamp(min=_MIN_FOREGROUND_WEIGHT))
    return torch.lerp((1 - wanted) / (1 - share), wanted / share, inside)


def to_quadratic(masks: Tensor, cells: tuple[int, int]) -> Quadratic:
    """From [K, H, W] masks between 0 and 1."""
    (down, down_pairs), (across, across_pairs) = (
        _upsampling(count, pixels, masks.device) for count, pixels in zip(cells, masks.shape[1:], strict=True)
    )
    weights = pixel_weights(masks)
    stencil = (down_pairs.T @ weights @ across_pairs).view(-1, 3, cells[0], 3, cells[1]).transpose(2, 3).flatten(1, 2)
    weighted = weights * masks
    return Quadratic(stencil, down.T @ weighted @ across, (weighted * masks).sum((1, 2)))


@lru_cache(maxsize=16)
def _upsampling(cells: int, pixels: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """[pixels, cells] weights along one axis, and their products with the previous, same and next cell's."""
    weights = F.interpolate(torch.eye(cells, device=device)[None], pixels, mode="linear")[0].T.contiguous()
    padded = F.pad(weights, (1, 1))
    return weights, torch.cat([weights * padded[:, shift : shift + cells] for shift in range(3)], 1)


class Memory:
    """Holds a fixed number of samples. Each new one outweighs the last, and replaces the lightest."""

    def __init__(self, features: Tensor, labels: Quadratic, capacity: int, rate: float) -> None:
        """The first of the [K, C, h, w] samples is the real frame, and counts double."""

        def with_room(tensor: Tensor) -> Tensor:
            return torch.cat((tensor, tensor.new_zeros(capacity - len(tensor), *tensor.shape[1:])))

        self._features, self._labels = with_room(features), Quadratic(*map(with_room, labels))
        self.weights = with_room(initial_weights(len(features)))
        self._count, self._rate = len(features), rate
        self._newest: int | None = None

    def add(self, features: Tensor, label: Quadratic) -> None:
        row = int(self.weights.argmin())
        if self._newest is None:
            self.weights /= 1 - self._rate
        self.weights[row] = self._rate if self._newest is None else self.weights[self._newest] / (1 - self._rate)
        self.weights /= self.weights.sum()
        for stored, new in zip((self._features, *self._labels), (features, *label), strict=True):
            stored[row] = new[0]
        self._newest, self._count = row, max(self._count, row + 1)

    def contents(self) -> tuple[Tensor, Quadratic, Tensor]:
        used = slice(self._count)
        return self._features[used], Quadratic(*(each[used] for each in self._labels)), self.weights[used]


def initial_weights(count: int) -> Tensor:
    return torch.tensor([2.0] + [1.0] * (count - 1)) / (count + 1)
