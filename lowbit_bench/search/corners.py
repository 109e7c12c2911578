"""The corners of a space, found by building models and seeing which parameters they answer to."""

from collections import UserDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from optuna.distributions import BaseDistribution
from torch import nn

from lowbit_bench.recipes.convolutions import has_convolutions
from lowbit_bench.search.failures import Failure, attempt
from lowbit_bench.search.space import Setting, Space, extremes, key, middle, usual
from lowbit_bench.search.trial import build
from lowbit_bench.sweep import Params, Sweep

_MAX_PROBES = 32  # a model takes up to a second to build


@dataclass(frozen=True)
class Corners:
    """The fewest weights with the model's other parameters (its bit-widths) all low and all high,
    and a middling number with them high: cheap settings that show the sampler both trends. What
    only the recipe reads takes its first choice, or its range's middle."""

    settings: list[Setting]
    largest: Setting
    most_weights: int
    convolves: bool
    sizes: list[tuple[Params, int]]  # the weights of each model that was built on the way


def find(sweep: Sweep) -> Corners:
    probe = _Probe(sweep)
    small: dict[str, Any] = {}
    medium: dict[str, Any] = {}
    large: dict[str, Any] = {}
    low: dict[str, Any] = {}
    high: dict[str, Any] = {}
    # Growing the model can bring new parameters into a conditional space, hence the loop.
    while unknown := [(n, d) for n, d in probe.read(large).items() if n not in low | large]:
        name, distribution = unknown[0]
        values = extremes(distribution)
        sizes = {value: probe.weights(large | {name: value}) for value in values}
        built = {value: size for value, size in sizes.items() if size is not None}
        if len(set(built.values())) > 1:
            small[name], large[name] = min(built, key=built.__getitem__), _most(built)
            medium[name] = middle(distribution)
        else:
            usable = list(built) or list(values)
            low[name], high[name] = usable[0], usable[min(1, len(usable) - 1)]
    pairs = [(small, low), (small, high), (medium, high)]
    settings = [probe.space.near(size | bits, usual) for size, bits in pairs]
    distinct = {key(setting.params): setting for setting in settings}
    largest = probe.space.near(large | high, usual)
    most_weights = probe.weights(large) or 0
    return Corners(list(distinct.values()), largest, most_weights, probe.convolves, probe.sizes)


def _most(sizes: dict[Any, int]) -> Any:
    return max(sizes, key=sizes.__getitem__)


class _Watched(UserDict[str, Any]):
    def __init__(self, params: Params, read: set[str]) -> None:
        self.read = read
        super().__init__(params)

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)


class _Probe:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.space = sweep, Space(sweep)
        self.convolves = False
        self.sizes: list[tuple[Params, int]] = []
        self._read: set[str] = set()
        self._weights: dict[Hashable, int | None] = {}

    def read(self, params: Params) -> dict[str, BaseDistribution]:
        """The parameters of this setting that may reach the model."""
        self.weights(params)
        setting = self.space.near(params, usual)
        reads_derived = self._read - setting.distributions.keys() & setting.params.keys()
        return {n: d for n, d in setting.distributions.items() if n in self._read or reads_derived}

    def weights(self, params: Params) -> int | None:
        """Of the setting's model, if it can be built. Quantisers' scales do not count."""
        full = self.space.near(params, usual).params
        if key(full) not in self._weights and len(self._weights) < _MAX_PROBES:
            model = attempt(lambda: build(self.sweep, _Watched(full, self._read), seed=0))
            self._weights[key(full)] = (
                None if isinstance(model, Failure) else self._note(full, model)
            )
        return self._weights.get(key(full))

    def _note(self, params: Params, model: nn.Module) -> int:
        count = sum(p.numel() for name, p in model.named_parameters() if _is_weight(name, p))
        self.convolves |= has_convolutions(model)
        self.sizes.append((params, count))
        return count


def _is_weight(name: str, parameter: Any) -> bool:
    return parameter.ndim > 1 and "_quant." not in name
