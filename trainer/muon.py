"""Muon (Jordan et al., 2024) for convolutions. torch's own takes matrices only."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
_POLYNOMIAL = 3.4445, -4.7750, 2.0315
_ADAM_UPDATE_SIZE = 0.2  # root mean square, so that one learning rate suits both optimisers


class Muon(torch.optim.Optimizer):
    """Steps along the momentum with its singular values all brought near 1."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                direction = _orthogonalise(weight.grad.lerp(momentum, _MOMENTUM).flatten(1).to(self._dtype))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(
                    direction.view_as(weight), alpha=group["lr"] * _ADAM_UPDATE_SIZE * max(direction.shape) ** 0.5
                )


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps."""
    linear, cubic, quintic = _POLYNOMIAL
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
