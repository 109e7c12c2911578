"""Structured pruning: neurons and filters are removed, with all that is tied to them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lowbit_bench.errors import Infeasible
from lowbit_bench.models.masks import WEIGHTED, clone, weighted_layers
from lowbit_bench.models.surgery import is_depthwise, own_tensors, replace_tensors
from lowbit_bench.models.ties import PINNED, Place, tied_channels
from lowbit_bench.recipes.evaluation import forward

Cut = dict[Place, set[int]]  # the channels to drop


def prune_channels(model: nn.Module, example: Tensor, share: float) -> dict[str, list[int]]:
    """Removes the weakest `share` of each hidden layer. Returns [kept, before] for each layer."""
    before = {name: len(layer.weight) for name, layer in weighted_layers(model).items()}
    channels = Channels(model, example)
    cuts = [channels.cut(channels.weakest(group, share)) for group in channels.groups.values()]
    if not still_runs(model, example, cuts):
        # A size written into forward(), as in x.view(-1, 400), pins the layer before it.
        cuts = [cut for cut in cuts if still_runs(model, example, [cut])]
    if not cuts or not still_runs(model, example, cuts):
        raise Infeasible("The model has no hidden layer whose channels can be removed.")
    remove_channels(model, cuts)
    return {name: [len(m.weight), before[name]] for name, m in weighted_layers(model).items()}


class Channels:
    """A model's removable channels, by their numbers from `tied_channels`.

    `groups` holds them by the layers that make them: one layer, or all that a residual sum adds.
    """

    def __init__(self, model: nn.Module, example: Tensor) -> None:
        self.places = tied_channels(model, example)
        self.strength: dict[int, float] = defaultdict(float)
        self.parts: dict[int, set[tuple[Place, int]]] = defaultdict(set)
        makers: dict[int, dict[str, None]] = defaultdict(dict)
        for (name, axis), numbers in self.places.items():
            layer = model.get_submodule(name)
            mixes = isinstance(layer, WEIGHTED) and not is_depthwise(layer)
            part_size = len(numbers) // getattr(layer, "groups", 1)
            strengths = _strengths(layer, axis, len(numbers))
            for i, number in enumerate(numbers.tolist()):
                self.strength[number] += strengths[i]
                if mixes and part_size < len(numbers):
                    self.parts[number].add(((name, axis), i // part_size))
                if mixes and axis == 0 and number != PINNED:
                    makers[number][name] = None
        self.groups: dict[tuple[str, ...], list[int]] = {}
        for number, names in makers.items():
            self.groups.setdefault(tuple(names), []).append(number)

    def weakest(self, group: list[int], share: float) -> list[int]:
        """The channels of least magnitude; as many from each part of a grouped convolution."""
        parts = defaultdict(list)
        for number in sorted(group, key=self.strength.__getitem__, reverse=True):
            parts[frozenset(self.parts[number])].append(number)
        return [
            n for part in parts.values() for n in part[max(1, round(len(part) * (1 - share))) :]
        ]

    def cut(self, numbers: list[int]) -> Cut:
        hits = {place: np.isin(held, numbers) for place, held in self.places.items()}
        return {
            place: set(np.flatnonzero(hit).tolist()) for place, hit in hits.items() if hit.any()
        }


def _strengths(layer: Any, axis: int, channels: int) -> list[float]:
    """Each channel's share of the layer's squared weights."""
    if layer.weight is None:
        return [0.0] * channels
    weight = layer.weight.detach()
    if axis:
        weight = weight.unflatten(0, (getattr(layer, "groups", 1), -1)).transpose(1, 2)
    squares = weight.reshape(channels, -1).square().sum(1)
    return (squares / squares.sum().clamp(min=1e-30)).tolist()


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
def still_runs(model: nn.Module, example: Tensor, cuts: list[Cut]) -> bool:
    """Whether a copy with these cuts still gives scores of the same shape."""
    trial = clone(model).eval()
    shape = forward(trial, example).shape
    try:
        remove_channels(trial, cuts)
        return forward(trial, example).shape == shape
    except (RuntimeError, IndexError, ValueError):
        return False
