"""The default sampler: it takes the setting that is expected to add most to the front."""

import random
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.search_space import intersection_search_space
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from scipy.special import ndtr
from threadpoolctl import ThreadpoolController

from lowbit_bench.analysis.fronts import unbeaten
from lowbit_bench.analysis.insights import on_its_scale
from lowbit_bench.search.forecast import Forecast, features
from lowbit_bench.search.space import drawn, extremes, key
from lowbit_bench.sweep import Params

Distributions = dict[str, BaseDistribution]

_LEAST_TRIALS = 2
_CANDIDATES = 200
_PROBES = 4096  # random points of the objectives' space, by which volumes are measured
_MOST_PROBES = 512  # of those that the front leaves free
_BETTER, _WORSE = 0.25, 0.5  # how far they reach past the figures seen, as shares of their range


class FrontSampler(BaseSampler):
    """Expected gain in hypervolume, on log axes, for the cost of training. Sizes and times are
    nearly linear there, so a few trials tell where the front has gaps. Parameters that only some
    settings have are left to TPE."""

    def __init__(
        self, objectives: Sequence[str], seed: int, sizes: Sequence[tuple[Params, int]] = ()
    ) -> None:
        """`sizes` holds the number of weights for some settings, tried or not."""
        self._sizes = sizes
        self._objectives, self._tpe = list(objectives), TPESampler(seed=seed)
        self._rng, self._numbers = random.Random(seed), np.random.default_rng(seed)
        self._forecasts: dict[object, Forecast] = defaultdict(Forecast)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Distributions:
        shared = intersection_search_space(study.get_trials(deepcopy=False))
        return {name: each for name, each in shared.items() if not each.single()}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: Any
    ) -> Any:
        return self._tpe.sample_independent(study, trial, param_name, param_distribution)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Distributions
    ) -> dict[str, Any]:
        # On such small matrices BLAS's threads only spin, on cores that the workers need.
        with _blas().limit(limits=1):
            return self._best(study, search_space)

    def _best(self, study: Study, search_space: Distributions) -> dict[str, Any]:
        known = [t for t in study.get_trials(False) if search_space.keys() <= t.params.keys()]
        ended = [t for t in known if t.state == TrialState.COMPLETE]
        measured = [t for t in ended if np.isfinite(t.values).all()]
        if len(measured) < _LEAST_TRIALS or not search_space:
            return {}
        losses = self._losses(study, measured)
        feasible = np.array([max(t.constraints.values(), default=0) <= 0 for t in measured])
        front = np.flatnonzero(feasible)[unbeaten(losses[feasible])]
        running = [t.params for t in known if t.state == TrialState.RUNNING]
        options = self._candidates([measured[i].params for i in front], known, search_space)
        if not options:
            return {}

        x = features([t.params for t in measured], search_space)
        new = features([*running, *options], search_space)
        told = [self._forecasts[i](x, column, new) for i, column in enumerate(losses.T)]
        mean, deviation = np.transpose(told, (1, 2, 0))
        # Trials that are running count as if they had turned out as expected.
        held = np.concatenate([losses[front], mean[: len(running)]])
        worth = self._gains(losses, held, mean, deviation) if len(front) else np.ones(len(new))
        worth *= self._chances(ended, search_space, new) / self._costs(measured, search_space, new)
        return options[int(worth[len(running) :].argmax())]

    def _losses(self, study: Study, trials: list[FrozenTrial]) -> np.ndarray:
        """To be minimised: logarithms of costs and of error rates."""
        values = np.array([trial.values for trial in trials], float).T
        columns = [on_its_scale(*named) for named in zip(self._objectives, values, strict=True)]
        signs = [1 if way == StudyDirection.MINIMIZE else -1 for way in study.directions]
        return np.column_stack(columns) * signs

    def _candidates(
        self, front: list[Params], known: list[FrozenTrial], space: Distributions
    ) -> list[dict[str, Any]]:
        """Settings of the front with a few parameters changed, and random ones."""
        found = {}
        for turn in range(_CANDIDATES):
            parent = self._rng.choice(front) if front and turn % 4 else None
            changed = self._rng.sample(list(space), min(len(space), 1 + turn % 3))
            setting = {
                name: self._value(each) if parent is None or name in changed else parent[name]
                for name, each in space.items()
            }
            found[key(setting)] = setting
        tried = {key({name: t.params[name] for name in space}) for t in known if _whole(t, space)}
        return [setting for name, setting in found.items() if name not in tried]

    def _value(self, distribution: BaseDistribution) -> Any:
        """A front ends where a range does, which a plain draw would hardly ever hit."""
        if not isinstance(distribution, CategoricalDistribution) and self._rng.random() < 0.15:
            return self._rng.choice(extremes(distribution))
        return drawn(distribution, self._rng)

    def _gains(
        self, seen: np.ndarray, held: np.ndarray, mean: np.ndarray, deviation: np.ndarray
    ) -> np.ndarray:
        """How many of the probes that nothing beats yet each setting is expected to beat."""
        span = np.where(np.ptp(seen, axis=0) > 0, np.ptp(seen, axis=0), 1)
        low = np.minimum(seen.min(0) - _BETTER * span, mean.min(0))
        probes = self._numbers.uniform(low, seen.max(0) + _WORSE * span, (_PROBES, len(span)))
        for point in held:
            probes = probes[(probes < point).any(1)]
        hoped = mean - 2 * deviation
        in_reach = np.zeros(len(probes), bool)
        for point in hoped[unbeaten(hoped)]:
            in_reach |= (probes >= point).all(1)
        probes = probes[in_reach if in_reach.any() else ~in_reach][:_MOST_PROBES]
        return ndtr((probes - mean[:, None]) / deviation[:, None]).prod(2).sum(1) + 1e-12

    def _chances(self, ended: list[FrozenTrial], space: Distributions, new: np.ndarray) -> Any:
        """Of keeping all constraints. One of them says whether the setting works at all."""
        chances, rows = 1.0, [trial.constraints for trial in ended]
        x = features([trial.params for trial in ended], space)
        for name in sorted({name for row in rows for name in row if row[name] > 0}):
            excess = np.array([row.get(name, 0.0) for row in rows])
            # An excess is a share of its bound, so this is the logarithm of their ratio.
            y = excess - 0.5 if name == "feasible" else np.log1p(excess.clip(-0.999, 1e6))
            mean, deviation = self._forecasts[name](x, y, new)
            chances *= ndtr(-mean / deviation) + 1e-9
        return chances

    def _costs(self, trials: list[FrozenTrial], space: Distributions, new: np.ndarray) -> Any:
        """Training takes a time that grows with the MACs, after a fixed part."""
        known: list[tuple[Params, int]]
        known = [(trial.params, trial.user_attrs.get("macs") or 1) for trial in trials]
        if len({macs for _, macs in known}) == 1:  # then the largest model would look as cheap
            known = [(p, size) for p, size in self._sizes if space.keys() <= p.keys()] or known
        work = np.array([size for _, size in known], float).clip(1)
        x = features([params for params, _ in known], space)
        mean, _ = self._forecasts[None](x, np.log(work), new)
        return 1 + np.exp(mean) / np.sqrt(work.min() * work.max())


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _whole(trial: FrozenTrial, space: Distributions) -> bool:
    """Whether the shared parameters are all that the trial had to choose."""
    return all(name in space or each.single() for name, each in trial.distributions.items())
