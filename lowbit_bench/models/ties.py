"""Which channels of which layers are one and the same, and so can only be removed together.

Every channel that a layer makes gets a number, and the numbers are followed through the traced
model. Torch-Pruning guesses sizes instead, and ties the wrong channels where a concatenation is
flattened.
"""

from typing import Any

import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor, fx, nn
from torch.nn.modules.batchnorm import _BatchNorm

from lowbit_bench.models import tracing
from lowbit_bench.models.masks import WEIGHTED
from lowbit_bench.models.surgery import is_depthwise
from lowbit_bench.models.twin import float_twin, original_name

Place = tuple[str, int]  # a layer's name, and 0 for its outputs or 1 for its inputs

PINNED = 0  # the number of every channel that must stay: inputs, scores, those of unknown ops

_ELEMENTWISE = {
    "hardtanh", "leakyrelu", "elu", "gelu", "silu", "sigmoid", "tanh", "hardswish", "hardsigmoid",
    "clamp", "pad", "zeropad", "add", "sub", "mul", "div", "truediv",
}  # fmt: skip
_CHANNELWISE = _ELEMENTWISE | tracing.RELUS | tracing.SELECTIONS | tracing.AVERAGES


@torch.no_grad()
def tied_channels(model: nn.Module, example: Tensor) -> dict[Place, np.ndarray]:
    """A number for each channel of each layer; equal numbers mean the same channel."""
    follower = _Follower(tracing.trace(float_twin(model)))
    follower.run(example)
    same = follower.same
    return {
        (original_name(name, model), axis): np.array(
            [PINNED if same.connected(n, PINNED) else same[n] for n in numbers]
        )
        for (name, axis), numbers in follower.places.items()
    }


class _Follower(fx.Interpreter):
    def __init__(self, model: fx.GraphModule) -> None:
        super().__init__(model, garbage_collect_values=False)
        self.same = DisjointSet([PINNED])
        self.places: dict[Place, list[int]] = {}
        self.numbers: dict[fx.Node, list[int]] = {}  # along axis 1 of the node's result

    def run_node(self, node: fx.Node) -> Any:
        result = super().run_node(node)
        sources = [source for source in node.all_input_nodes if source in self.numbers]
        has_channels = isinstance(result, Tensor) and result.ndim > 1
        numbers = self._follow(node, sources, result) if has_channels and sources else None
        if numbers is None and tracing.kind_of(node) not in ("size", "dim", "getattr"):
            for source in sources:
                self._tie(self.numbers[source], [PINNED] * len(self.numbers[source]))
        if has_channels:
            self.numbers[node] = numbers or [PINNED] * result.shape[1]
        return result

    def _follow(self, node: fx.Node, sources: list[fx.Node], result: Tensor) -> list[int] | None:
        """The numbers of the result's channels, if the op is known."""
        kind, layer, channels = tracing.kind_of(node), tracing.module_of(node), result.shape[1]
        first, name = self.numbers[sources[0]], str(node.target)
        if isinstance(layer, _BatchNorm) or is_depthwise(layer):
            return self._place((name, 0), first)
        if isinstance(layer, WEIGHTED) and result.ndim == layer.weight.ndim:
            self._place((name, 1), first)
            return self._place((name, 0), [self._new() for _ in range(channels)])
        if kind in tracing.CONCATENATIONS:
            parts: Any = node.args[0] if node.args else node.kwargs["tensors"]
            joined = [n for part in parts for n in self.numbers[part]]
            return joined if len(joined) == channels else None
        if kind in tracing.RESHAPES and len(result) == len(self.env[sources[0]]):
            repeats = channels // len(first) if result.ndim == 2 else 1
            return np.repeat(first, repeats).tolist() if repeats * len(first) == channels else None
        if kind in _CHANNELWISE and all(len(self.numbers[s]) == channels for s in sources):
            for source in sources[1:]:
                self._tie(first, self.numbers[source])
            return first
        return None

    def _new(self) -> int:
        self.same.add(number := len(self.same))
        return number

    def _place(self, place: Place, numbers: list[int]) -> list[int]:
        self._tie(self.places.setdefault(place, numbers), numbers)  # a layer may be called twice
        return numbers

    def _tie(self, these: list[int], those: list[int]) -> None:
        for pair in zip(these, those, strict=True):
            self.same.merge(*pair)
