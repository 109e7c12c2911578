"""Structured pruning: neurons and filters are removed, with all that depends on them.

Torch-Pruning finds on the float twin which channels are tied together by residual sums,
concatenation and flattening; the cuts are then made by name in the model itself.
"""

from collections import defaultdict
from collections.abc import Iterable
from math import lcm
from typing import Any

import torch
from torch import Tensor, nn

from lowbit_bench.errors import Infeasible
from lowbit_bench.models.masks import WEIGHTED, clone, weighted_layers
from lowbit_bench.models.surgery import is_depthwise, own_tensors, replace_tensors
from lowbit_bench.models.twin import float_twin
from lowbit_bench.recipes.evaluation import forward

Cut = dict[tuple[str, int], set[int]]  # (layer, 0 for outputs or 1 for inputs) -> channels to drop


def prune_channels(model: nn.Module, example: Tensor, share: float) -> dict[str, list[int]]:
    """Removes the weakest `share` of each hidden layer. Returns [kept, before] for each layer."""
    before = {name: len(layer.weight) for name, layer in weighted_layers(model).items()}
    groups = ChannelGroups(model, example)
    cuts = [groups.cut(name, groups.weakest(name, share)) for name in groups.names]
    if not _runs(model, example, cuts):
        # A size written into forward(), as in x.view(-1, 400), pins the layer before it.
        cuts = [cut for cut in cuts if _runs(model, example, [cut])]
        if not _runs(model, example, cuts):
            cuts = []
    if not cuts:
        raise Infeasible("The model has no hidden layer whose channels can be removed.")
    remove_channels(model, cuts)
    return {name: [len(m.weight), before[name]] for name, m in weighted_layers(model).items()}


class ChannelGroups:
    """The sets of tied channels that can be pruned, each named by one layer that makes them."""

    def __init__(self, model: nn.Module, example: Tensor) -> None:
        import torch_pruning  # slow to import, and most trials do not prune

        twin = float_twin(model).eval().requires_grad_()
        # A layer with a sign built in has become a Sequential in the twin.
        real = dict(model.named_modules())
        self._names = {
            layer: name if name in real else name.rpartition(".")[0]
            for name, layer in twin.named_modules()
            if own_tensors(layer)
        }
        self._importance = torch_pruning.importance.GroupMagnitudeImportance()
        self._graph = torch_pruning.DependencyGraph().build_dependency(
            twin, example_inputs=example.detach().requires_grad_(), verbose=False
        )
        self._groups = {
            self._names[group[0].dep.target.module]: group
            for group in self._graph.get_all_groups(root_module_types=WEIGHTED)
            if not self._reaches_an_end(group)
        }
        self.names = list(self._groups)

    def weakest(self, name: str, share: float) -> list[int]:
        """The channels of least magnitude; as many from each part of a grouped convolution."""
        group = self._groups[name]
        importance = self._importance(group)
        layers = [dep.target.module for dep, _ in group]
        parts = lcm(*(getattr(layer, "groups", 1) for layer in layers if not is_depthwise(layer)))
        if len(importance) % parts:
            return []
        size = len(importance) // parts
        dropped = size - max(1, round(size * (1 - share)))
        order = importance.cpu().view(parts, size).argsort(dim=1, stable=True)
        return (order[:, :dropped] + size * torch.arange(parts)[:, None]).flatten().tolist()

    def cut(self, name: str, channels: list[int]) -> Cut:
        """All that must go with these output channels of layer `name`."""
        cut: Cut = defaultdict(set)
        root = self._groups[name][0].dep
        if channels:
            for dep, rows in self._graph.get_pruning_group(
                root.target.module, root.handler, channels
            ):
                if (layer := dep.target.module) in self._names:
                    cut[self._names[layer], self._axis(dep)].update(rows)
        return cut

    def _axis(self, dep: Any) -> int:
        return 0 if self._graph.is_out_channel_pruning_fn(dep.handler) else 1

    def _reaches_an_end(self, group: Any) -> bool:
        """Whether these channels are the model's scores."""
        return any(not dep.target.outputs and self._axis(dep) == 0 for dep, _ in group)


def remove_channels(model: nn.Module, cuts: Iterable[Cut]) -> None:
    merged: Cut = defaultdict(set)
    for cut in cuts:
        for place, channels in cut.items():
            merged[place] |= channels
    for name in dict.fromkeys(name for name, _ in merged):
        layer = model.get_submodule(name)
        outputs, inputs = merged.get((name, 0), set()), merged.get((name, 1), set())
        tensors = {key: t.detach() for key, t in own_tensors(layer).items() if t.ndim}
        if inputs and not is_depthwise(layer):
            groups = getattr(layer, "groups", 1)
            tensors |= {
                key: _without_inputs(t, inputs, groups) for key, t in tensors.items() if t.ndim > 1
            }
        replace_tensors(layer, {key: t[_kept(len(t), outputs)] for key, t in tensors.items()})


def _without_inputs(weight: Tensor, dropped: set[int], groups: int) -> Tensor:
    size = weight.shape[1]
    parts = [
        part[:, _kept(size, {channel - i * size for channel in dropped})]
        for i, part in enumerate(weight.chunk(groups))
    ]
    return torch.cat(parts)


def _kept(size: int, dropped: set[int]) -> list[int]:
    return [i for i in range(size) if i not in dropped]


@torch.no_grad()
def _runs(model: nn.Module, example: Tensor, cuts: list[Cut]) -> bool:
    """Whether a copy with these cuts still gives scores of the same shape."""
    trial = clone(model).eval()
    shape = forward(trial, example).shape
    try:
        remove_channels(trial, cuts)
        return forward(trial, example).shape == shape
    except (RuntimeError, IndexError, ValueError):
        return False
