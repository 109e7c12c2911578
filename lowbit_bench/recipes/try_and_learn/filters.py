"""A model's filters: reading them, switching them off in place, and removing them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import numpy as np
import torch
from brevitas.quant_tensor import QuantTensor
from torch import Tensor, nn
from torch.nn import functional

from lowbit_bench.errors import Infeasible, LowbitError
from lowbit_bench.models.masks import weighted_layers
from lowbit_bench.recipes.channels import Channels, remove_channels, still_runs

Group = tuple[str, ...]  # one layer, or all whose filters a residual sum adds up


class Filters:
    """Holds for `model` and its copies until filters are removed."""

    def __init__(self, model: nn.Module, example: Tensor) -> None:
        self.model, self.example = model, example
        self.channels = Channels(model, example)
        self.groups = self.channels.groups

    def prunable(self, patterns: Sequence[str] | None) -> list[Group]:
        """The groups that hold a layer matching a pattern, from shallow to deep."""
        channels = self.channels
        cuts = {g: channels.cut(channels.weakest(held, 0.5)) for g, held in self.groups.items()}
        groups = [group for group, cut in cuts.items() if cut]
        if not still_runs(self.model, self.example, list(cuts.values())):
            # A size written into forward() pins the layer before it.
            groups = [g for g in groups if still_runs(self.model, self.example, [cuts[g]])]
        if not groups:
            raise Infeasible("The model has no hidden layer whose filters can be removed.")
        names = [name for group in groups for name in group]
        chosen: set[str] = set()
        for pattern in patterns or ["*"]:
            if not (found := {name for name in names if fnmatchcase(name, pattern)}):
                raise LowbitError(f"No prunable layer matches {pattern!r}. There are: {names}.")
            chosen |= found
        return [group for group in groups if chosen.intersection(group)]

    def matrix(self, group: Group) -> Tensor:
        """One row for each filter, with its weights in all of the group's layers."""
        layers, parts = weighted_layers(self.model), []
        for name in group:
            row_of = {number: row for row, number in enumerate(self.channels.places[name, 0])}
            parts.append(layers[name].weight.detach()[[row_of[n] for n in self.groups[group]]])
        return torch.cat([part.flatten(1) for part in parts], 1)

    def remove(self, model: nn.Module, plan: Mapping[Group, tuple[Tensor, int]]) -> None:
        """Cuts each group to a count of filters: those that its ranking puts highest."""
        cuts = []
        for group, (ranking, kept) in plan.items():
            numbers = self.groups[group]
            self.channels.strength.update(zip(numbers, ranking.tolist(), strict=True))
            cuts.append(self.channels.cut(self.channels.weakest(numbers, 1 - kept / len(numbers))))
        remove_channels(model, cuts)

    def remove_by_magnitude(self, counts: Mapping[Group, int]) -> None:
        """Keeps the filters of largest L1 norm."""
        plan = {group: (self.matrix(group).abs().sum(1), kept) for group, kept in counts.items()}
        self.remove(self.model, plan)


class Gates:
    """Multiplies each filter's channel by `mask` wherever a layer reads it. A zero there has the
    effect of removing the filter, with no copy of the model."""

    def __init__(self, filters: Filters, groups: list[Group]) -> None:
        numbers = [number for group in groups for number in filters.groups[group]]
        position = {number: i for i, number in enumerate(numbers)}
        self.mask = filters.example.new_ones(len(numbers))  # or one row for each sample
        # Channels that have no gate read the one that `_gate` appends to the mask.
        self._readers = {
            filters.model.get_submodule(name): torch.tensor(
                [position.get(number, -1) for number in held], device=self.mask.device
            )
            for (name, axis), held in filters.channels.places.items()
            if axis == 1 and np.isin(held, numbers).any()
        }

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for layer, positions in self._readers.items():
                hooks.enter_context(layer.register_forward_pre_hook(partial(self._gate, positions)))
            yield

    def _gate(self, positions: Tensor, layer: nn.Module, inputs: tuple[Any, ...]) -> Any:
        x = inputs[0]
        value = x.value if isinstance(x, QuantTensor) else x
        gates = functional.pad(self.mask, (0, 1), value=1.0)[..., positions].to(value.dtype)
        value = value * gates.view(*gates.shape, *[1] * (value.ndim - 2))
        return (x.set(value=value) if isinstance(x, QuantTensor) else value,)
