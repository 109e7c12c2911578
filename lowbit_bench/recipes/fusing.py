"""Quicker forms of Brevitas's commonest quantisers, with the same results and gradients.

They stand in only while a model trains. A quantiser with any unusual part is left as it is.
"""

import math
from typing import Any

import torch
from brevitas import config
from brevitas.core.bit_width import BitWidthConst
from brevitas.core.function_wrapper import Identity, RoundSte, TensorClamp, TensorClampSte
from brevitas.core.quant import ClampedBinaryQuant, IntQuant, RescalingIntQuant
from brevitas.core.quant.delay import _NoDelay
from brevitas.core.scaling import ConstScaling
from brevitas.core.stats import AbsPercentile
from brevitas.core.zero_point import ZeroZeroPoint
from torch import Tensor, nn

from lowbit_bench.models.quantizers import Quantized, SignWithin, where_inside
from lowbit_bench.recipes import shortcuts


def fuse(model: nn.Module) -> None:
    shortcuts.add(model)
    for module in model.modules() if not config.JIT_ENABLED else ():
        fused = _FUSED.get(type(module))
        if fused and (constants := fused.constants_of(module)) is not None:
            module.__class__ = fused
            vars(module)["constants"] = constants


def unfuse(model: nn.Module) -> None:
    shortcuts.remove(model)
    for module in model.modules():
        if type(module) in _FUSED.values():
            module.__class__ = type(module).__base__  # type: ignore[assignment]
            del vars(module)["constants"]


class _RoundAndClip(torch.autograd.Function):
    """scale * clip(round(x / scale)). With `passes`, clipping leaves the gradient as it is."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, scale: Tensor, low: float, high: float, passes: bool
    ) -> Tensor:
        steps = x / scale
        rounded = steps.round()
        clipped = rounded.clamp(low, high)
        ctx.save_for_backward(steps, rounded, clipped)
        ctx.outside, ctx.scale_shape = None if passes else (low - 1, high + 1), scale.shape
        return clipped * scale

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        steps, rounded, clipped = ctx.saved_tensors
        passed = where_inside(grad, rounded, *ctx.outside) if ctx.outside else grad
        if not ctx.needs_input_grad[1]:
            return passed, None, None, None, None
        inside = where_inside(steps, rounded, *ctx.outside) if ctx.outside else steps
        slopes = (clipped - inside).mul_(grad).float()
        return passed, slopes.sum_to_size(ctx.scale_shape), None, None, None


class _Integers(RescalingIntQuant):
    @staticmethod
    def constants_of(stock: Any) -> tuple[float, float, float, bool] | None:
        inner = stock.int_quant
        usual = (
            type(inner) is IntQuant
            and type(inner.float_to_int_impl) is RoundSte
            and type(inner.tensor_clamp_impl) in (TensorClamp, TensorClampSte)
            and type(inner.input_view_impl) is Identity
            and type(stock.zero_point_impl) is ZeroZeroPoint
            and type(stock.msb_clamp_bit_width_impl) is BitWidthConst
            and _acts_at_once(inner)
        )
        if not usual or (bits := stock.msb_clamp_bit_width_impl()) > 8:  # bfloat16 counts to 256
            return None
        passes = type(inner.tensor_clamp_impl) is TensorClampSte
        limits = (stock.int_scaling_impl(bits), inner.min_int(bits), inner.max_int(bits))
        return limits[0].item(), limits[1].item(), limits[2].item(), passes

    def forward(self, x: Tensor) -> Quantized:
        threshold, *clipping = self.constants
        bits = self.msb_clamp_bit_width_impl()
        scale = self.scaling_impl(x, torch.full_like(bits, threshold))
        value = x if self.observer_only else _RoundAndClip.apply(x, scale, *clipping)
        return value, scale, self.zero_point_impl(x, scale, bits), bits


class _Signs(ClampedBinaryQuant):
    @staticmethod
    def constants_of(stock: Any) -> dict[torch.dtype, float] | None:
        """For each type, the value at which the gradient ends: the first past the scale."""
        if type(stock.scaling_impl) is not ConstScaling or not _acts_at_once(stock):
            return None
        scale = stock.scaling_impl(stock.zero_point()).cpu()
        if scale.numel() > 1 or not scale > 0:
            return None
        kinds = (torch.float64, torch.float32, torch.bfloat16, torch.float16)
        ends = (scale.to(kind) for kind in kinds)
        return {end.dtype: end.nextafter(end + math.inf).item() for end in ends}

    def forward(self, x: Tensor) -> Quantized:
        scale = self.scaling_impl(x)
        if type(self.tensor_clamp_impl) is TensorClamp:
            signs = SignWithin.apply(x, self.constants[x.dtype])
        else:  # the weights' clamp, which acts on the latent weights themselves
            signs = SignWithin.apply(self.tensor_clamp_impl(x, -scale, scale), math.inf)
        return signs * scale, scale, self.zero_point(), self.bit_width()


class _Percentile(AbsPercentile):
    """The default, 99.999, is among the few largest values, which are quicker to find."""

    @staticmethod
    def constants_of(stock: Any) -> tuple[()] | None:
        return () if stock.stats_reduce_dim is None and stock.q >= 99.9 else None

    def forward(self, x: Tensor) -> Tensor:
        rank = math.floor(0.01 * self.q * x.numel() + 0.5)
        return x.abs().reshape(-1).topk(x.numel() - rank + 1).values[-1]


def _acts_at_once(quantizer: Any) -> bool:
    return type(quantizer.delay_wrapper.delay_impl) is _NoDelay


_FUSED: dict[Any, Any] = {fused.__base__: fused for fused in (_Integers, _Signs, _Percentile)}
