"""Ranges taken from data, and the layers that set themselves from their first training batch."""

import torch
from torch import Tensor, nn

from lowbit_bench.models.layers import Affine

_TAIL = 0.005  # the share of values at each end that may fall outside the bulk
_MAX_VALUES = 2**16  # enough to judge a range by
# Ranges are stretched a little, so that values on a regular grid miss the rounding boundaries,
# where PyTorch and the artifact could round differently.
_OFF_GRID = 1.00073


class Calibrated(nn.Module):
    """A layer that calibrates itself once, on the first batch that it sees in training mode."""

    calibrated = False  # not a buffer: reading one would stall a GPU at every step

    def calibrate(self, x: Tensor) -> None:
        raise NotImplementedError

    def observe(self, x: Tensor) -> None:
        if self.training and not self.calibrated:
            with torch.no_grad():
                self.calibrate(x.detach().float())
            self.calibrated = True

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.calibrated)

    def set_extra_state(self, state: Tensor) -> None:
        self.calibrated = bool(state)


class InputRange(Affine, Calibrated):
    """Maps the bulk of the inputs to [0, 1]. Bytes divided by 255 are left as they are.

    With one channel, all values share a range. With more, the input is (batch, features), and
    each feature gets its own range if a shared one would squeeze any of them.
    """

    def forward(self, x: Tensor) -> Tensor:
        self.observe(x)
        return super().forward(x)

    def calibrate(self, x: Tensor) -> None:
        if holds_bytes(x):
            return
        low, high = bulk_range(x.reshape(-1, 1))
        if len(self.scale) > 1:
            lows, highs = bulk_range(x)
            varies = highs > lows
            if ((highs - lows)[varies] < (high - low) / 2).any():
                low, high = lows, highs
        span = torch.where(high > low, high - low, 1.0) * _OFF_GRID
        self.scale.copy_(1 / span)
        self.shift.copy_(-low / span)


def holds_bytes(x: Tensor) -> bool:
    """Whether `x` is bytes divided by 255 that use most of their range."""
    levels = x * 255
    whole = (levels - levels.round()).abs().max() < 1e-3
    return bool(whole and x.min() >= 0 and 0.5 < x.max() <= 1)


def bulk_range(x: Tensor) -> tuple[Tensor, Tensor]:
    """The ends of each column without its outliers, unless the outliers are all that varies."""
    skipped = int(len(x) * _TAIL)
    low, high = x.kthvalue(1 + skipped, dim=0).values, x.kthvalue(len(x) - skipped, dim=0).values
    flat = low == high
    return torch.where(flat, x.amin(0), low), torch.where(flat, x.amax(0), high)


def best_range(x: Tensor, steps: int) -> tuple[float, float]:
    """The range around zero in which `steps` even steps give `x` the least squared error."""
    low, high = x.min().clamp(max=0), x.max().clamp(min=0)
    if not high > low:
        return 0.0, 0.0
    values = x.flatten()
    if len(values) > _MAX_VALUES:
        generator = torch.Generator().manual_seed(0)
        values = values[torch.randint(len(values), (_MAX_VALUES,), generator=generator)]
    shares = _OFF_GRID * 0.87 ** torch.arange(24, device=x.device)
    scales = (shares * (high - low) / steps)[:, None]
    below_zero = (-low * steps / (high - low)).round()
    rounded = (values / scales).round_().clamp_(-below_zero, steps - below_zero).mul_(scales)
    share = shares[rounded.sub_(values).square_().sum(1).argmin()]
    return (low * share).item(), (high * share).item()
