"""Lean Brevitas quantisers: a few tensor operations forward, a straight-through gradient back.

Each module is the `tensor_quant` of a Brevitas proxy, so it returns (value, scale, zero point,
bit-width). All round half to even, and sign(0) is +1.
"""

import math
from typing import Any

import torch
from brevitas.inject import ExtendedInjector
from brevitas.proxy import ActQuantProxyFromInjector, WeightQuantProxyFromInjector
from torch import Tensor, nn

from lowbit_bench.models.calibration import Calibrated, best_range, bulk_range, holds_bytes

Quantized = tuple[Tensor, Tensor, Tensor, Tensor]

# The largest level in units of sum(w^2) / sum(|w|), near the least squared error for Gaussian
# weights. Unlike a mean, that unit does not shrink when weights are pruned to zero.
_TOP_LEVEL = {1: 0.64, 2: 1.0, 3: 1.6, 4: 2.2}
_TINY = 1e-12


def where_inside(values: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    """`values` where low < x < high, else 0, in one pass."""
    return torch.ops.aten.hardtanh_backward(values, x, low, high)


class StraightThrough(torch.autograd.Function):
    """Gives `value`, and passes its gradient to `latent` unchanged."""

    @staticmethod
    def forward(ctx: Any, latent: Tensor, value: Tensor) -> Tensor:
        return value

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None


class SignWithin(torch.autograd.Function):
    """+1 where x >= 0, else -1. The gradient passes where |x| < window."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, window: float) -> Tensor:
        ctx.save_for_backward(x)
        ctx.window = window
        return torch.ge(x, 0, out=torch.empty_like(x)).mul_(2).sub_(1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        return where_inside(grad, x, -ctx.window, ctx.window), None


class _PeakedSign(SignWithin):
    """The gradient is largest at zero, where a sign flips, and falls to none at the window's ends
    (Liu et al., 2018)."""

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        return x.abs().mul_(-2 / ctx.window).add_(2).relu_().mul_(grad), None


class _Round(torch.autograd.Function):
    """scale * clip(round(x / scale)), with the gradients of learned step size quantisation."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, low: int, high: int) -> Tensor:
        steps = x * scale.reciprocal()
        if not any(ctx.needs_input_grad):
            return steps.clamp_(low, high).round_().mul_(scale)
        rounded = steps.clamp(low, high).round_()
        ctx.save_for_backward(steps, rounded)
        ctx.bounds = low, high
        return rounded * scale

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        steps, rounded = ctx.saved_tensors
        excess = where_inside(steps, steps, *ctx.bounds).sub_(rounded).mul_(grad)
        # Half-precision floats would overflow in the sum; bfloat16 does not, and is quicker kept.
        total = excess.sum(dtype=torch.float32 if excess.dtype == torch.float16 else None)
        return where_inside(grad, steps, *ctx.bounds), -total.float(), None, None


class Quantizer(nn.Module):
    zero_point: Tensor
    bit_width: Tensor

    def __init__(self, bits: int) -> None:
        super().__init__()
        self.bits = bits
        self.register_buffer("zero_point", torch.tensor(0.0), persistent=False)
        self.register_buffer("bit_width", torch.tensor(float(bits)), persistent=False)

    def extra_repr(self) -> str:
        return f"bits={self.bits}"


class WeightQuantizer(Quantizer):
    """+-1 at one bit, else the integers within +-(2^(bits-1) - 1), times a scale for each output.

    The scale follows the weights' own statistics, so pretrained weights suit any width.
    """

    def __init__(self, bits: int) -> None:
        super().__init__(bits)
        self.top = max(1, 2 ** (bits - 1) - 1)
        self.l1_limit = 0  # if set, the most that one output's integers may sum to in magnitude

    def forward(self, weight: Tensor) -> Quantized:
        latent = weight.detach()
        scale = self._scale(latent)
        if self.bits == 1:
            value = torch.copysign(scale, latent)
        else:
            value = (latent / scale).clamp_(-self.top, self.top).round_().mul_(scale)
        return StraightThrough.apply(weight, value), scale, self.zero_point, self.bit_width

    def _scale(self, weight: Tensor) -> Tensor:
        axes = tuple(range(1, weight.ndim))
        size = weight.abs()
        if self.bits in _TOP_LEVEL:
            energy = torch.linalg.vector_norm(weight, dim=axes, keepdim=True).square_()
            top = energy.div_(size.sum(axes, keepdim=True).add_(_TINY)).mul_(_TOP_LEVEL[self.bits])
            if self.bits > 2:
                top = top.minimum(size.amax(axes, keepdim=True))
        else:
            top = size.amax(axes, keepdim=True)
        scale = top.div_(self.top).clamp_(min=_TINY)
        return self._widened(scale, size, axes) if self.l1_limit else scale

    def _widened(self, scale: Tensor, size: Tensor, axes: tuple[int, ...]) -> Tensor:
        """About the smallest scale from `scale` up that keeps to `l1_limit`, by bisection."""

        def fits(scale: Tensor) -> Tensor:
            integers = (size / scale).clamp_(max=self.top).round_()
            return integers.sum(axes, keepdim=True) <= self.l1_limit

        # Rounding at most doubles a value, so `high` always fits.
        safe = scale.maximum(2 * size.sum(axes, keepdim=True) / self.l1_limit)
        low, high = scale, torch.where(fits(scale), scale, safe)
        for _ in range(6):
            middle = (low + high) / 2
            good = fits(middle)
            low, high = torch.where(good, low, middle), torch.where(good, middle, high)
        return high

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.l1_limit)

    def set_extra_state(self, state: Tensor) -> None:
        self.l1_limit = int(state)


class SignQuantizer(Quantizer):
    def __init__(self, window: float) -> None:
        super().__init__(1)
        self.window = window

    def forward(self, x: Tensor) -> Quantized:
        # One bit wide, and a scale of one.
        return _PeakedSign.apply(x, self.window), self.bit_width, self.zero_point, self.bit_width


class UnitQuantizer(Quantizer):
    """2^bits even levels from 0 to 1."""

    scale: Tensor

    def __init__(self, bits: int) -> None:
        super().__init__(bits)
        self.register_buffer("scale", torch.tensor(1 / (2**bits - 1)), persistent=False)

    def forward(self, x: Tensor) -> Quantized:
        value = _Round.apply(x, self.scale, 0, 2**self.bits - 1)
        return value, self.scale, self.zero_point, self.bit_width


class ReLUQuantizer(Quantizer, Calibrated):
    """2^bits even levels from 0 up. The step starts from data and is then learned."""

    def __init__(self, bits: int) -> None:
        super().__init__(bits)
        self.top = 2**bits - 1
        self.below_zero = 0  # how many of the levels are negative
        self.log_scale = nn.Parameter(torch.tensor(math.log(3.1 / self.top)))

    def forward(self, x: Tensor) -> Quantized:
        self.observe(x)
        scale = self.log_scale.exp()
        value = _Round.apply(x, scale, -self.below_zero, self.top - self.below_zero)
        return value, scale, self.zero_point, self.bit_width

    def calibrate(self, x: Tensor) -> None:
        self._cover(*best_range(x.relu(), self.top))

    def _cover(self, low: float, high: float) -> None:
        if high > low:
            scale = (high - low) / self.top
            self.log_scale.fill_(math.log(scale))
            self._shift(round(-low / scale))

    def _shift(self, below_zero: int) -> None:
        self.below_zero = below_zero
        self.zero_point.fill_(below_zero)

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.calibrated, self.below_zero])

    def set_extra_state(self, state: Tensor) -> None:
        self.calibrated = bool(state[0])
        self._shift(int(state[1]))


class RangeQuantizer(ReLUQuantizer):
    """Like ReLUQuantizer, but with levels below zero too if the data goes there."""

    def __init__(self, bits: int) -> None:
        super().__init__(bits)
        self._shift(self.top // 2)

    def calibrate(self, x: Tensor) -> None:
        self._cover(*best_range(x, self.top))


class InputQuantizer(RangeQuantizer):
    """A RangeQuantizer whose step stays as calibrated, so that 8 bits keep bytes exact."""

    def __init__(self, bits: int) -> None:
        super().__init__(bits)
        self.log_scale.requires_grad_(False)

    def calibrate(self, x: Tensor) -> None:
        if holds_bytes(x):
            self._cover(0.0, 1.0)
        elif self.bits > 4:
            super().calibrate(x)
        else:
            low, high = bulk_range(x.reshape(-1, 1))
            self._cover(min(0.0, low.item()), max(0.0, high.item()))


class Weight(ExtendedInjector):
    proxy_class = WeightQuantProxyFromInjector
    tensor_quant = WeightQuantizer
    signed = True
    narrow_range = True


class Sign(ExtendedInjector):
    proxy_class = ActQuantProxyFromInjector
    tensor_quant = SignQuantizer
    signed = True
    narrow_range = True
    window = 1.0


class Unsigned(ExtendedInjector):
    proxy_class = ActQuantProxyFromInjector
    tensor_quant = ReLUQuantizer
    signed = False
    narrow_range = False
