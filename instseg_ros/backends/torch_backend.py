"""PyTorch itself: the reference in fp32, and the GPU path that needs nothing else installed."""

import copy

import torch
from torch import nn

from instseg_ros.backends.base import Backend, Build
from instseg_ros.core.errors import BackendError
from instseg_ros.nn.stage import StageCall, fold_batch_norms


class TorchBackend(Backend):
    name = "torch"
    precisions = ("fp16", "fp32")

    def __init__(self, precision: str, device: str | None = None) -> None:
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        if precision == "fp16" and device == "cpu":
            raise BackendError("no CUDA GPU is visible to torch, and fp16 needs one")
        super().__init__(precision, device, torch.float16 if precision == "fp16" else torch.float32)

    def adapt(self, model: nn.Module) -> nn.Module:
        if self.device.type == "cpu":
            return model
        model = copy.deepcopy(model)
        fold_batch_norms(model)  # while the statistics are still fp32
        return model.to(self.device, self.dtype).to(memory_format=torch.channels_last)

    def compile(self, build: Build) -> StageCall:
        return build.stage
