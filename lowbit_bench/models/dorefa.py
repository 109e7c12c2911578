"""DoReFa weights and PACT activations, and a float model's copy that uses them."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, fx, nn

from lowbit_bench.errors import LowbitError
from lowbit_bench.models import branches
from lowbit_bench.models.blocks import checked, quantizer
from lowbit_bench.models.convert import quantize_weights, traced_copy
from lowbit_bench.models.quantizers import (
    Quantized,
    Quantizer,
    RangeQuantizer,
    StraightThrough,
    Weight,
    where_inside,
)
from lowbit_bench.models.twin import float_twin

FLOAT = 32
Precision = tuple[int, int]  # the bits of a layer's weights, and of what it reads
SKIP: Precision = (0, 0)


class DoReFaQuantizer(Quantizer):
    """2 Q(tanh w / (2 max|tanh w|) + 1/2) - 1, where Q rounds to 2^bits even levels from 0 to 1.

    The result is scaled by its least-squares fit to w, which at one bit gives the paper's
    sign(w) mean|w|. Widths then share a scale, so they can be mixed and can take float weights.
    Eight bits have 255 levels, as the 256 odd ones do not fit a signed byte.
    """

    def __init__(self, bits: int) -> None:
        super().__init__(bits)
        self.zero_point.fill_(0 if bits in (1, 8) else -0.5)

    def forward(self, weight: Tensor) -> Quantized:
        squashed = weight.tanh() if self.bits > 1 else weight
        levels = self._levels(squashed.detach())
        scale = (levels * weight.detach()).sum() / levels.square().sum().clamp(min=0.25)
        scale = scale.clamp(min=1e-12)
        return (
            StraightThrough.apply(squashed, levels * scale),
            scale,
            self.zero_point,
            self.bit_width,
        )

    def _levels(self, x: Tensor) -> Tensor:
        if self.bits == 1:
            return torch.ge(x, 0).to(x.dtype) * 2 - 1
        half = 127 if self.bits == 8 else (2**self.bits - 1) / 2
        steps = x * (half / x.abs().max().clamp(min=1e-12))
        return steps.round() if self.bits == 8 else (steps + half).round() - half


class _Clip(torch.autograd.Function):
    """scale * clip(round(x / scale)). Only clipped values give the scale a gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, low: int, high: int) -> Tensor:
        steps = x * scale.reciprocal()
        ctx.save_for_backward(steps)
        ctx.bounds = low, high
        return steps.clamp(low, high).round_().mul_(scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (steps,) = ctx.saved_tensors
        ends = steps.clamp(*ctx.bounds).sub_(where_inside(steps, steps, *ctx.bounds))
        return (
            where_inside(grad, steps, *ctx.bounds),
            ends.mul_(grad).sum(dtype=torch.float32),
            None,
            None,
        )


class PACTQuantizer(RangeQuantizer):
    """alpha Q(clip(x, 0, alpha) / alpha). Alpha starts from data, and its logarithm is learned.
    If no ReLU comes before it, some of the levels lie below zero."""

    def forward(self, x: Tensor) -> Quantized:
        self.observe(x)
        scale = self.log_scale.exp()
        value = _Clip.apply(x, scale, -self.below_zero, self.top - self.below_zero)
        return value, scale, self.zero_point, self.bit_width


def precision(bits: Any) -> Precision:
    """From the weights' bits alone, or from (weight bits, activation bits). 0 skips."""
    pair = tuple(bits) if isinstance(bits, tuple | list) else (bits, FLOAT)
    if len(pair) != 2:
        raise LowbitError(
            f"A precision is weight bits or (weight bits, activation bits): {bits!r}."
        )
    return SKIP if pair[0] == 0 else (checked(pair[0]) or FLOAT, checked(pair[1]) or FLOAT)


def float_graph(model: nn.Module) -> fx.GraphModule:
    return traced_copy(float_twin(model))


def with_precisions(model: nn.Module, bits: Any) -> nn.Module:
    """A copy of the model with DoReFa and PACT as its only quantisers.

    `bits` is one precision for all layers but the first and last, or {layer: precision}, where a
    layer that is left out stays in float. A residual branch whose layers have 0 bits is removed.
    """
    traced = float_graph(model)
    names = branches.layer_names(traced.graph.nodes)
    given = bits if isinstance(bits, Mapping) else dict.fromkeys(names[1:-1], bits)
    if unknown := [name for name in given if name not in names]:
        raise LowbitError(f"No layer is named {unknown[0]!r}. There are: {names}.")
    chosen = {name: precision(each) for name, each in given.items()}
    for branch in branches.residual_branches(traced):
        if branch.shortcut and all(chosen.get(name) == SKIP for name in branch.layers):
            branch.remove()
    for name in branches.layer_names(traced.graph.nodes):
        _quantize(traced, name, chosen.get(name, (FLOAT, FLOAT)))
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced.train(model.training)


def _quantize(model: fx.GraphModule, name: str, bits: Precision) -> None:
    if bits == SKIP:
        raise LowbitError(f"{name} has 0 bits, but only whole residual branches can be skipped.")
    if bits[0] != FLOAT:
        quantize_weights(model, name, _DoReFa.let(bits=bits[0]))
    if bits[1] != FLOAT:
        _quantize_input(model, name, bits[1])


def _quantize_input(model: fx.GraphModule, name: str, bits: int) -> None:
    """Only this layer reads the codes: a shortcut goes on with the values as they were."""
    model.add_submodule(f"{name}_pact", quantizer(bits, PACTQuantizer))
    for call in model.graph.find_nodes(op="call_module", target=name):
        source = call.all_input_nodes[0]
        with model.graph.inserting_before(call):
            call.replace_input_with(source, model.graph.call_module(f"{name}_pact", (source,)))


class _DoReFa(Weight):
    tensor_quant = DoReFaQuantizer  # type: ignore[assignment]
    narrow_range = False
