"""What each candidate of each block costs: bits, bit-operations or measured nanoseconds."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lowbit_bench.data.dataset import Split
from lowbit_bench.errors import LowbitError
from lowbit_bench.lowering import lower
from lowbit_bench.models.dorefa import SKIP, Precision, with_precisions
from lowbit_bench.models.masks import weighted_layers
from lowbit_bench.recipes.base import Job
from lowbit_bench.recipes.dnas.supernet import Block

KINDS = ("size", "bit_ops", "latency")
_LEAST_SHARE = 0.1  # of a probe's time that counts as the layer's, however noisy the difference


@dataclass(frozen=True)
class _Call:
    layer: Any
    x: Tensor  # a few real inputs
    outputs: int  # values for one sample


class Costs:
    def __init__(self, model: nn.Module, example: Tensor, job: Job) -> None:
        self.job, self.layers = job, weighted_layers(model)
        self.calls = _calls(model, example)
        self._times: dict[tuple[object, ...], float] = {}

    def table(self, kind: str, blocks: list[Block]) -> Tensor:
        """One row for each block, one column for each of its candidates."""
        table = torch.zeros(len(blocks), max(len(block.candidates) for block in blocks))
        for row, block in enumerate(blocks):
            for column, bits in enumerate(block.candidates):
                table[row, column] = sum(self.of(kind, name, bits) for name in block.layers)
        return table

    def of(self, kind: str, name: str, bits: Precision) -> float:
        weight, calls = self.layers[name].weight, self.calls[name]
        if kind == "size" or bits == SKIP:
            return weight.numel() * bits[0]
        if kind == "bit_ops":
            return sum(call.outputs for call in calls) * weight[0].numel() * bits[0] * bits[1]
        return sum(self._nanoseconds(call, bits) for call in calls)

    def _nanoseconds(self, call: _Call, bits: Precision) -> float:
        """A graph of this layer alone, less one that only reads and averages its input."""
        whole = self._time(call, bits)
        reading = self._time(call, None) if call.x.ndim > 2 else 0.0  # a vector is read in place
        return 1e9 * max(whole - reading, _LEAST_SHARE * whole)

    def _time(self, call: _Call, bits: Precision | None) -> float:
        if self.job.time is None:
            raise LowbitError('DNAS: cost="latency" needs a target: run the recipe in a sweep.')
        key = (call.x.shape, bits and (repr(call.layer), bits))  # equal layers are timed once
        if key not in self._times:
            x = call.x.float().cpu()
            plain = nn.Sequential(call.layer if bits else nn.Identity(), *_averaging(x.ndim))
            probe = with_precisions(plain, {"0": bits} if bits else {}).cpu().train()
            with torch.no_grad():
                outputs = probe(x).shape[1]  # this calibrates PACT too
            samples, one = Split(x.numpy(), np.zeros(len(x), np.int64)), np.ones(1, np.float32)
            classes = tuple(map(str, range(outputs)))
            data = replace(self.job.data, train=samples, classes=classes, mean=0 * one, std=one)
            self._times[key] = self.job.time(lower(probe, data), samples.x)
        return self._times[key]


def _averaging(rank: int) -> list[nn.Module]:
    pools = {3: nn.AdaptiveAvgPool1d, 4: nn.AdaptiveAvgPool2d}
    return [pools[rank](1), nn.Flatten()] if rank in pools else []


@torch.no_grad()
def _calls(model: nn.Module, example: Tensor) -> dict[str, list[_Call]]:
    names = {layer: name for name, layer in weighted_layers(model).items()}
    calls: dict[str, list[_Call]] = {name: [] for name in names.values()}

    def note(layer: nn.Module, inputs: tuple[Tensor, ...], result: Tensor) -> None:
        calls[names[layer]].append(_Call(layer, inputs[0].clone(), result[0].numel()))

    hooks = [layer.register_forward_hook(note) for layer in names]
    model.eval()(example)
    for hook in hooks:
        hook.remove()
    return calls


def cost_factor(cost: Tensor, start: Tensor, weight: float) -> Tensor:
    """beta (ln cost)^gamma, where beta makes it 1 at the cost that the search starts from."""
    return (cost.clamp(min=2).log() / start.clamp(min=2).log()) ** weight
