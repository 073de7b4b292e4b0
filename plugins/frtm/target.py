"""The target model: a 1x1 projection and a 3x3 filter, fitted by Gauss-Newton with conjugate gradients."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from .samples import Memory, Quadratic, initial_weights, to_quadratic

# Each multiplies its layer's weights in the residual, and is that layer's preconditioner.
_PROJECTION_DECAY, _FILTER_DECAY = 1e-4, 1e-2


def _neighbours(maps: Tensor) -> Tensor:
    """[K, h, w] to [K, 9, h, w]: each cell's 3x3 surroundings, with zeros outside."""
    return F.pad(maps, (1, 1, 1, 1)).unfold(1, maps.shape[1], 1).unfold(2, maps.shape[2], 1).flatten(1, 2)


def respond(kernel: Tensor, features: Tensor) -> Tensor:
    """Convolve [K, C, h, w] with a [9, C] kernel. One product and nine sums beat a one-output convolution."""
    count, _, height, width = features.shape
    taps = torch.bmm(kernel.flip(0).expand(count, -1, -1), features.flatten(2))
    return F.fold(taps, (height, width), 3, padding=1)[:, 0]


class _Problem:
    """The weighted squared error of a 3x3 kernel on some samples."""

    def __init__(self, features: Tensor, labels: Quadratic, weights: Tensor) -> None:
        weights = weights.to(features.device)
        self._features, self._constant = features, weights @ labels.constant
        self._stencil, self._pull = labels.stencil * weights.view(-1, 1, 1, 1), labels.pull * weights.view(-1, 1, 1)

    def error(self, kernel: Tensor) -> Tensor:
        scores = respond(kernel, self._features)
        return (scores * (self._weigh(scores) - 2 * self._pull)).sum() + self._constant

    def descent(self, kernel: Tensor) -> Tensor:
        """Minus half the error's gradient."""
        return self._to_kernel(self._pull - self._weigh(respond(kernel, self._features)))

    def curvature(self, direction: Tensor) -> Tensor:
        """Half the Hessian, times `direction`."""
        return self._to_kernel(self._weigh(respond(direction, self._features)))

    def _weigh(self, scores: Tensor) -> Tensor:
        return (self._stencil * _neighbours(scores)).sum(1)

    def _to_kernel(self, maps: Tensor) -> Tensor:
        return torch.bmm(_neighbours(maps).flatten(2), self._features.flatten(2).mT).sum(0).flip(0)


def conjugate_gradients(
    multiply: Callable[[Tensor], Tensor], residual: Tensor, scale: Tensor | float, iterations: int
) -> Tensor:
    """Approach the x for which `multiply(x)` is `residual`, with Polak-Ribière directions preconditioned by `scale`."""
    solution, direction, last = torch.zeros_like(residual), torch.zeros_like(residual), None
    for _ in range(iterations):
        scaled = residual / scale
        size = (residual * scaled).sum().clamp(min=1e-30)
        kept = 0 if last is None else ((size - (last[0] * scaled).sum()) / last[1]).clamp(min=0)
        direction = scaled + kept * direction
        product = multiply(direction)
        step = size / (direction * product).sum().clamp(min=1e-30)
        solution, residual, last = solution + step * direction, residual - step * product, (residual, size)
    return solution


class TargetModel:
    def __init__(self, projection: Tensor, kernel: Tensor) -> None:
        self.projection, self.kernel = projection, kernel  # [D, C] and [9, D]

    @classmethod
    def random(cls, inputs: int, channels: int, device: torch.device) -> "TargetModel":
        """The same every time, so that tracking is repeatable."""
        generator = torch.Generator().manual_seed(0)
        projection, kernel = (
            torch.rand(shape, generator=generator) * 2 - 1 for shape in ((channels, inputs), (9, channels))
        )
        return cls((projection / inputs**0.5).to(device), (kernel / (9 * channels) ** 0.5).to(device))

    def project(self, features: Tensor) -> Tensor:
        return (self.projection @ features.flatten(2)).unflatten(2, features.shape[2:])

    def scores(self, features: Tensor) -> Tensor:
        """[K, h, w], near 1 on the object and 0 elsewhere."""
        return respond(self.kernel @ self.projection, features)

    def fit(self, features: Tensor, masks: Tensor, iterations: Sequence[int]) -> Quadratic:
        """Fit both layers, by one Gauss-Newton step for each count of `iterations`. Return the masks as stored."""
        labels = to_quadratic(masks, (features.shape[2], features.shape[3]))
        problem = _Problem(features, labels, initial_weights(len(features)))
        for count in iterations:
            self._step_both(problem, count)
        return labels

    def _step_both(self, problem: _Problem, iterations: int) -> None:
        projection, kernel = self.projection, self.kernel
        sizes = [projection.shape[1], len(kernel)]

        def join(for_projection: Tensor, for_kernel: Tensor) -> Tensor:
            return torch.cat((for_projection, for_kernel.T), 1)

        def to_layers(combined: Tensor) -> Tensor:
            """Both layers act as one [9, C] kernel, so the features are read only twice in an iteration."""
            return join(kernel.T @ combined, combined @ projection.T)

        def multiply(direction: Tensor) -> Tensor:
            of_projection, of_kernel = direction.split(sizes, 1)
            return (
                to_layers(problem.curvature(kernel @ of_projection + of_kernel.T @ projection)) + decay**2 * direction
            )

        decay = join(torch.full_like(projection, _PROJECTION_DECAY), torch.full_like(kernel, _FILTER_DECAY))
        descent = to_layers(problem.descent(kernel @ projection)) - decay**2 * join(projection, kernel)
        of_projection, of_kernel = conjugate_gradients(multiply, descent, decay, iterations).split(sizes, 1)
        self.projection, self.kernel = projection + of_projection, kernel + of_kernel.T

    def update(self, memory: Memory, iterations: int) -> None:
        """Fit the filter alone, to projected features."""
        problem, decay = _Problem(*memory.contents()), _FILTER_DECAY**2
        descent = problem.descent(self.kernel) - decay * self.kernel
        step = conjugate_gradients(
            lambda each: problem.curvature(each) + decay * each, descent, _FILTER_DECAY, iterations
        )
        self.kernel = self.kernel + step

    def loss(self, memory: Memory) -> float:
        """What `update` lowers."""
        return float(_Problem(*memory.contents()).error(self.kernel) + (_FILTER_DECAY * self.kernel).square().sum())
