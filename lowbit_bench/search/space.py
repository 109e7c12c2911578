"""One way to walk a space, be it a dict or a define-by-run function."""

import math
import random
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import BaseTrial, FixedTrial

from lowbit_bench.errors import LowbitError
from lowbit_bench.store.study import allows
from lowbit_bench.sweep import Params, Sweep, plain_params

Choose = Callable[[str, BaseDistribution], Any]


@dataclass(frozen=True)
class Setting:
    params: dict[str, Any]  # with those that a define-by-run function derives
    distributions: dict[str, BaseDistribution]

    @property
    def chosen(self) -> dict[str, Any]:
        return {name: self.params[name] for name in self.distributions}


def key(params: Params) -> Hashable:
    """Equal for one setting however it is written: in any order, as 0 or 0.0."""
    # Optuna's arithmetic on a float grid gives 0.30000000000000004 for 0.3.
    return frozenset(
        (name, float(f"{value:.12g}") if isinstance(value, float) else value)
        for name, value in params.items()
    )


class Space:
    def __init__(self, sweep: Sweep) -> None:
        self._space = sweep.space

    def size(self) -> float:
        """How many settings it has. Infinite if a range is continuous, or only code can tell."""
        if not isinstance(self._space, Mapping):
            return math.inf
        return math.prod(_count(each) or math.inf for each in self._space.values())

    def suggest(self, trial: BaseTrial) -> Setting:
        if isinstance(self._space, Mapping):
            derived = {name: _suggest(trial, name, d) for name, d in self._space.items()}
        else:
            returned = self._space(trial)
            derived = dict(returned) if isinstance(returned, Mapping) else {}
        for name, value in trial.params.items():
            if derived.get(name, value) != value:
                raise LowbitError(f"space returns {name!r} changed. Give that value a new name.")
        return Setting(plain_params(trial.params | derived), dict(trial.distributions))

    def walk(self, choose: Choose) -> Setting:
        return self.suggest(_Scripted(choose))

    def near(self, params: Params, otherwise: Callable[[BaseDistribution], Any]) -> Setting:
        """The setting that keeps those of `params` that the space allows."""

        def choose(name: str, distribution: BaseDistribution) -> Any:
            kept = name in params and allows(distribution, params[name])
            return params[name] if kept else otherwise(distribution)

        return self.walk(choose)

    def replay(self, params: Params) -> Setting | None:
        """An old trial's setting, if it can still be drawn."""
        setting = self.near(params, usual)
        return setting if key(setting.params) == key(params) else None

    def everything(self, rng: random.Random) -> Iterator[Setting]:
        """Each setting once, lazily. A continuous parameter takes one random value."""
        path: list[list[int]] = []  # for each choice on the way: [the one taken, how many]
        while True:
            depths = iter(range(2**31))

            def choose(name: str, distribution: BaseDistribution, depths: Any = depths) -> Any:
                depth, count = next(depths), _count(distribution)
                if depth == len(path):
                    path.append([0, count or 1])
                return _nth(distribution, path[depth][0]) if count else drawn(distribution, rng)

            yield self.walk(choose)
            while path and path[-1][0] + 1 == path[-1][1]:
                path.pop()
            if not path:
                return
            path[-1][0] += 1


class _Scripted(FixedTrial):
    def __init__(self, choose: Choose) -> None:
        super().__init__({})
        self._choose = choose

    def _suggest(self, name: str, distribution: BaseDistribution) -> Any:
        if name not in self._params:
            self._params[name] = self._choose(name, distribution)
        return super()._suggest(name, distribution)


def is_number(choice: object) -> bool:
    return type(choice) in (int, float)  # True and False are no sizes


def usual(distribution: Any) -> Any:
    """A list's first choice, or the middle of a range."""
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices[0]
    return middle(distribution)


def middle(distribution: Any) -> Any:
    if not isinstance(distribution, CategoricalDistribution):
        return _at(distribution, 0.5)
    choices: Any = distribution.choices
    return (sorted(choices) if all(map(is_number, choices)) else choices)[len(choices) // 2]


def drawn(distribution: Any, rng: random.Random) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return rng.choice(distribution.choices)
    return _at(distribution, rng.random())


def extremes(distribution: Any) -> Sequence[Any]:
    """The lowest and highest number, then the choices that are no numbers."""
    if not isinstance(distribution, CategoricalDistribution):
        return [distribution.low, distribution.high]
    numbers: list[Any] = [c for c in distribution.choices if is_number(c)]
    others = [c for c in distribution.choices if not is_number(c)]
    return [*([min(numbers), max(numbers)] if numbers else []), *others]


def _suggest(trial: BaseTrial, name: str, d: Any) -> Any:
    if isinstance(d, CategoricalDistribution):
        return trial.suggest_categorical(name, d.choices)
    if isinstance(d, IntDistribution):
        return trial.suggest_int(name, d.low, d.high, step=d.step, log=d.log)
    return trial.suggest_float(name, d.low, d.high, step=d.step, log=d.log)


def _at(d: FloatDistribution | IntDistribution, share: float) -> float:
    value = d.low * math.pow(d.high / d.low, share) if d.log else d.low + share * (d.high - d.low)
    return _nth(d, round((value - d.low) / d.step)) if d.step else min(value, d.high)


def _count(d: Any) -> int | None:
    if isinstance(d, CategoricalDistribution):
        return len(d.choices)
    return round((d.high - d.low) / d.step) + 1 if d.step else None


def _nth(d: Any, position: int) -> Any:
    if isinstance(d, CategoricalDistribution):
        return d.choices[position]
    return min(d.low + position * d.step, d.high)
