"""Magnitude pruning, brought in gradually: to a sparsity, a fan-in or an accumulator width."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from lowbit_bench.data.dataset import Dataset
from lowbit_bench.errors import Infeasible, LowbitError
from lowbit_bench.graph.ops import Conv, Grid
from lowbit_bench.lowering import lower
from lowbit_bench.models.masks import clone, set_mask, weighted_layers
from lowbit_bench.models.quantizers import WeightQuantizer

Cap = int | Mapping[str, int] | None  # for every layer, or for the layers named

_START, _END = 0.15, 0.65  # shares of the training steps
_ROUNDS = 20


class Sparsifier:
    """Masks the smallest weights in rounds, quickly at first and slowly near the goal."""

    def __init__(
        self, model: nn.Module, data: Dataset, sparsity: float, fan_in: Cap, accumulator_bits: Cap
    ) -> None:
        self.layers = weighted_layers(model)
        self.sparsity = sparsity
        self.fan_in = self._by_layer(fan_in)
        self.l1_limits = _l1_limits(model, data, self._by_layer(accumulator_bits))
        self.rounds = 0

    def skip_to(self, progress: float) -> None:
        """For a model that has the masks of that point already."""
        self.rounds = max(0, _rounds_due(progress))

    def advance(self, progress: float) -> None:
        due = _rounds_due(progress)
        if due <= self.rounds:
            return
        self.rounds = due
        for name in self.layers:
            if self.sparsity or name in self.fan_in or name in self.l1_limits:
                self._prune(name, left=(1 - due / _ROUNDS) ** 3)

    def _prune(self, name: str, left: float) -> None:
        """`left` is the share of the way to the goal that is still to go."""
        layer = self.layers[name]
        size = layer.weight.detach().abs().flatten(1)
        mask = getattr(layer, "weight_mask", torch.ones_like(size)).flatten(1)
        inputs = size.shape[1]
        cap = min(inputs, self.fan_in.get(name, inputs))
        if limit := self.l1_limits.get(name):
            cap = min(cap, limit // _cost_of_a_weight(layer))
            if not left and _can_limit_itself(layer):
                layer.weight_quant.tensor_quant.l1_limit = limit
        if cap < inputs:
            mask = _largest(size, mask, round(cap + (inputs - cap) * left))
        if self.sparsity:
            kept = max(1, round(size.numel() * (1 - self.sparsity * (1 - left))))
            mask = _largest(size.reshape(1, -1), mask.reshape(1, -1), kept)
        if cap < inputs or self.sparsity:
            set_mask(layer, mask.reshape(layer.weight.shape))

    def _by_layer(self, cap: Cap) -> dict[str, int]:
        if not isinstance(cap, Mapping):
            return dict.fromkeys(self.layers, cap) if cap else {}
        if unknown := [name for name in cap if name not in self.layers]:
            raise LowbitError(f"No layer is named {unknown[0]!r}. There are: {list(self.layers)}.")
        return dict(cap)


def _rounds_due(progress: float) -> int:
    return min(_ROUNDS, int(_ROUNDS * (progress - _START) / (_END - _START)))


def _largest(size: Tensor, mask: Tensor, count: int) -> Tensor:
    """`mask` with at most `count` ones left in each row, where `size` is largest."""
    best = torch.where(mask > 0, size, -1).topk(count, dim=1, sorted=False).indices
    return torch.zeros_like(mask).scatter_(1, best, 1) * mask


def _can_limit_itself(layer: Any) -> bool:
    quantizer = layer.weight_quant.tensor_quant
    return isinstance(quantizer, WeightQuantizer) and quantizer.top > 1


def _cost_of_a_weight(layer: Any) -> int:
    """What a non-zero weight must be assumed to add to its neuron's L1 norm."""
    if _can_limit_itself(layer):
        return 1
    proxy = layer.weight_quant
    narrow = proxy.is_signed and proxy.is_narrow_range
    return max(1, 2 ** (int(proxy.bit_width()) - 1) - bool(narrow))


def _l1_limits(model: nn.Module, data: Dataset, widths: dict[str, int]) -> dict[str, int]:
    """The L1 norm of a neuron's integer weights up to which its sum takes at most 2^bits values:
    the sum spans that norm times the steps from the input's lowest code to its highest."""
    grids = _input_grids(model, data) if widths else {}
    limits = {}
    for name, bits in widths.items():
        if not grids.get(name):
            raise Infeasible(f"accumulator_bits needs quantised weights and inputs in {name}.")
        steps = max((grid.high - grid.low) // grid.step for grid in grids[name])
        limits[name] = (2**bits - 1) // max(1, steps)
        if limits[name] < _cost_of_a_weight(model.get_submodule(name)):
            raise Infeasible(f"One product in {name} is already wider than {bits} bits.")
    return limits


def _input_grids(model: nn.Module, data: Dataset) -> dict[str, list[Grid]]:
    """The codes that each integer layer reads, padding included."""
    graph = lower(clone(model).cpu(), data)
    grids: dict[str, list[Grid]] = {}
    for node in graph.nodes:
        if isinstance(node, Conv) and node.weight_grid:
            grid = graph.types[node.inputs[0]].grid
            grids.setdefault(node.label, []).extend([node.padded_grid(grid)] if grid else [])
    return grids
