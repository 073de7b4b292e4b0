"""Deformable convolution (Dai et al., 2017; Zhu et al., 2019), from operations that every engine has built in."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class DeformableConv(nn.Conv2d):
    """3x3. Each output's nine samples are laid out as a 3x3 block, which a plain convolution of stride 3 then reads."""

    def __init__(self, inputs: int, outputs: int, stride: int, gated: bool = True, bias: bool = True) -> None:
        super().__init__(inputs, outputs, 3, stride=3, bias=bias)
        # For each tap a (dy, dx) pair, and then each tap's gate.
        self.conv_offset_mask = nn.Conv2d(inputs, 27 if gated else 18, 3, stride, 1)

    def forward(self, input: Tensor) -> Tensor:
        predicted = self.conv_offset_mask(input)
        dy, dx = (F.pixel_shuffle(predicted[:, start:18:2], 3) for start in range(2))

        def position(shift: Tensor, axis: int) -> Tensor:
            taps = torch.arange(int(shift.shape[axis]), device=shift.device)
            regular = taps // 3 * self.conv_offset_mask.stride[0] + taps % 3 - 0.5
            return (shift[:, 0].float() + (regular[:, None] if axis == 2 else regular)) * (
                2 / int(input.shape[axis])
            ) - 1

        grid = torch.stack((position(dx, 3), position(dy, 2)), 3)
        # Positions stay in fp32 under autocast, where BF16 would round them to half a cell.
        sampled = F.grid_sample(input.float(), grid, align_corners=False).to(predicted.dtype)
        if self.conv_offset_mask.out_channels > 18:
            sampled = sampled * F.pixel_shuffle(predicted[:, 18:], 3).sigmoid()
        return super().forward(sampled)
