"""Input layers that the lowering knows by name, beside those of torch and Brevitas."""

import torch
from torch import nn


class Affine(nn.Module):
    """x * scale + shift, with one value for all channels (axis 1) or one for each."""

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(self, channels: int = 1) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(channels))
        self.register_buffer("shift", torch.zeros(channels))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        shape = (-1, *[1] * (x.ndim - 2))
        return (x * self.scale.view(shape)).add_(self.shift.view(shape))


class BitPlanes(nn.Module):
    """Bytes scaled to [0, 1], as a flat vector of +1 and -1: value 8i + b is bit b of byte i."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        raw = (x.flatten(1) * 255).round().to(torch.uint8)
        bits = raw[..., None] >> torch.arange(8, dtype=torch.uint8, device=x.device) & 1
        return bits.flatten(1).to(x.dtype) * 2 - 1
