"""The unit that backends compile."""

import copy
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise

import torch
from torch import Tensor, nn

StageCall = Callable[..., tuple[Tensor, ...]]

# The lowest and highest value worth representing in INT8, by `input_key` and `output_key`.
Calibration = dict[str, tuple[float, float]]


class Stage(nn.Module):
    """A stateless function of fixed-shape tensors, with no branch that depends on their values."""

    def __init__(
        self,
        model: nn.Module,
        function: StageCall,
        inputs: tuple[str, ...],
        outputs: tuple[str, ...],
        keep_float: tuple[str, ...] = (),
        takes_crops: bool = False,
    ) -> None:
        """`keep_float` holds the name prefixes of convolutions that INT8 would harm.

        A stage that `takes_crops` has one [N, H, W, C] input, and works at any size on backends that allow it.
        """
        super().__init__()
        self.model = model
        self.function = function
        self.inputs = inputs
        self.outputs = outputs
        self.keep_float = keep_float
        self.takes_crops = takes_crops

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.function(*inputs)

    def comparable(self, outputs: tuple[Tensor, ...]) -> dict[str, Tensor]:
        """By name, what must agree between two engines. Rows are along the last axis."""
        return dict(zip(self.outputs, outputs, strict=True))


@lru_cache(maxsize=8)
def on_device(layers: nn.Module, device: torch.device) -> nn.Module:
    """For layers that run outside any stage. An engine leaves the model's own weights on the host."""
    return copy.deepcopy(layers).to(device, torch.float32)


def fold_batch_norms(model: nn.Module) -> None:
    """Merge each batch norm into the convolution that was registered just before it."""
    for parent in list(model.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm).requires_grad_(False))
                setattr(parent, norm_name, nn.Identity())


def input_key(layer: str, call: int) -> str:
    """Name a convolution's input in a `Calibration`. A shared layer has one input for each call in a stage."""
    return f"{layer}#{call}"


def output_key(layer: str, call: int) -> str:
    return f"{input_key(layer, call)}/out"
