"""How trials look to Optuna, the same during a sweep and when its study is rebuilt."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, json_to_distribution
from optuna.study import StudyDirection
from optuna.trial import TrialState

from lowbit_bench.store.goals import Constraint
from lowbit_bench.store.values import SweepInfo, Trial, columns

_distribution = cache(json_to_distribution)


def rebuild(
    sweep: SweepInfo, trials: Sequence[Trial], sampler: optuna.samplers.BaseSampler | None = None
) -> optuna.Study:
    """An in-memory study of the finished trials that lie in the sweep's current space.

    Optuna numbers trials itself; ours is `user_attrs["trial"]`. The baseline is left out.
    """
    study = optuna.create_study(
        study_name=sweep.name,
        directions=[StudyDirection[way.upper()] for way in sweep.objectives.values()],
        sampler=sampler,
    )
    # Optuna refuses choices that differ between trials, so all take the newest.
    newest = {name: text for trial in trials for name, text in trial.distributions.items()}
    for trial in trials:
        if trial.baseline or trial.state == "running":
            continue
        space = _space(trial, sweep.space, newest)
        if space is None:
            continue
        state, values, constraints = verdict(sweep, trial.state, _steering(trial, sweep))
        frozen = optuna.trial.create_trial(
            state=state,
            values=values,
            constraints=constraints,
            params={name: trial.params[name] for name in space},
            distributions=space,
            user_attrs={"trial": trial.number, "macs": trial.macs},
        )
        study.add_trial(frozen)
    return study


def tell(
    study: optuna.Study, trial: optuna.Trial, sweep: SweepInfo, state: str, found: Mapping[str, Any]
) -> None:
    """Ends a trial that `study` was asked for."""
    optuna_state, values, constraints = verdict(sweep, state, found)
    for name, violation in constraints.items():
        trial.set_constraint(name, violation)
    trial.set_user_attr("macs", found.get("macs"))
    study.tell(trial, values, optuna_state)


def verdict(
    sweep: SweepInfo, state: str, found: Mapping[str, Any]
) -> tuple[TrialState, list[float] | None, dict[str, float]]:
    """Optuna's state, values and constraints for one of our states and a record's figures.

    Samplers ignore failed trials, so a setting that cannot work is told as a complete trial with
    the worst values and a broken constraint.
    """
    known = {k: v for k, v in found.items() if isinstance(v, int | float) and not math.isnan(v)}
    limits = {text: Constraint.parse(text) for text in sweep.constraints}
    violations = {text: c.violation(known[c.name]) for text, c in limits.items() if c.name in known}
    explained = any(violation > 0 for violation in violations.values())
    # A missing figure counts as broken, unless it is missing because another one is.
    violations = dict.fromkeys(limits, float(not explained)) | violations
    measured = all(name in known for name in sweep.objectives)
    if state == "stopped":
        return TrialState.PRUNED, None, {}
    if state == "failed" or (state == "complete" and not measured):
        return TrialState.FAIL, None, {}
    violations["feasible"] = float(state == "infeasible" and not explained)
    worst = {"maximize": -math.inf, "minimize": math.inf}
    values = [known.get(name, worst[way]) for name, way in sweep.objectives.items()]
    return TrialState.COMPLETE, values, violations


def _steering(trial: Trial, sweep: SweepInfo) -> dict[str, Any]:
    """The trial's figures on the first target, at the smallest batch size."""
    timed = [m for m in reversed(trial.measurements) if m.timing and m.target in sweep.targets[:1]]
    first = min(timed, key=lambda m: m.timing.batch if m.timing else 0, default=None)
    return columns(trial, first)


def _space(
    trial: Trial, current: Mapping[str, str], newest: Mapping[str, str]
) -> dict[str, BaseDistribution] | None:
    """The distributions under which the trial could be drawn today, if there are any."""
    space = {}
    for name, value in trial.params.items():
        texts = [current.get(name)] if current else [newest.get(name)]
        texts += [] if current else [trial.distributions.get(name)]
        options = [_distribution(text) for text in texts if text]
        if not options:
            continue
        if isinstance(options[0], CategoricalDistribution):
            del options[1:]
        fitting = [option for option in options if allows(option, value)]
        if not fitting:
            return None
        space[name] = fitting[0]
    return space


def allows(distribution: BaseDistribution, value: Any) -> bool:
    try:
        return distribution._contains(distribution.to_internal_repr(value))
    except ValueError:
        return False
