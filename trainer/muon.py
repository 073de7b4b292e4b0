"""Muon (Jordan et al., 2024) for convolutions. torch's own takes matrices only."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_WEIGHT_DECAY = 0.1
_USUAL_WEIGHT = 0.025
_POLYNOMIAL = 3.4445, -4.7750, 2.0315
_ADAM_UPDATE_SIZE = 0.2  # root mean square, so that one learning rate suits both optimisers


class Muon(torch.optim.Optimizer):
    """Steps along the momentum with its singular values all brought near 1."""

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, {})
        self._dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                direction = _orthogonalise(weight.grad.lerp(momentum, _MOMENTUM).flatten(1).to(self._dtype))
                weight.mul_(1 - group["lr"] * _WEIGHT_DECAY)
                size = group["lr"] * group["scale"] * _ADAM_UPDATE_SIZE * max(direction.shape) ** 0.5
                weight.sub_(direction.view_as(weight), alpha=size)


def muon_and_adam(
    parameters: Mapping[str, Tensor],
    rate: float,
    dtype: torch.dtype,
    is_hidden: Callable[[str], bool] = lambda _: True,
    pace: Callable[[str], float] = lambda _: 1,
) -> list[torch.optim.Optimizer]:
    """Muon for hidden convolutions, and AdamW at half the rate, times its `pace`, for the rest."""
    hidden, rest = [], []
    for name, weight in parameters.items():
        if weight.ndim == 4 and len(weight) > 2 and is_hidden(name):
            # Folding a batch norm into a layer can leave its weights at any size, so steps follow that size.
            scale = float(weight.detach().square().mean().sqrt()) / _USUAL_WEIGHT or 1
            hidden.append({"params": [weight], "lr": rate, "scale": scale})
        else:
            rest.append({"params": [weight], "lr": rate / 2 * pace(name)})
    adam = torch.optim.AdamW(rest, weight_decay=0, fused=True)
    return [Muon(hidden, dtype), adam] if hidden else [adam]


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps."""
    linear, cubic, quintic = _POLYNOMIAL
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise(matrix.T).T.contiguous()
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
