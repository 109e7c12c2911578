"""All that can be settled, and refused, before any training."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from torch import nn

from lowbit_bench import export
from lowbit_bench.errors import LowbitError, Unsupported
from lowbit_bench.models.limit import TooLarge
from lowbit_bench.search import corners
from lowbit_bench.search.failures import Failure, attempt
from lowbit_bench.search.space import Setting, Space, usual
from lowbit_bench.search.trial import build, check_lowers, recipe_for
from lowbit_bench.store.values import Trial
from lowbit_bench.sweep import Params, Sweep
from lowbit_bench.targets import Target, resolve


@dataclass(frozen=True)
class Plan:
    sweep: Sweep
    corners: corners.Corners
    first: list[Setting]  # tried before the sampler is asked
    baseline: Params | None
    targets: list[Target]  # with the options of one setting

    def targets_of(self, trial: Trial) -> list[Target]:
        if not trial.baseline:
            return self.sweep.targets_for(trial.params)
        targets = [target for target in self.targets if target.times_baseline]
        kinds = {target.name.partition(":")[0] for target in targets}
        # Speed-ups on this machine are stated against a strong runtime, not only our own kernels.
        wanted = ("cpu" in kinds or not kinds) and "onnxruntime" not in kinds
        return [*targets, resolve("onnxruntime")] if wanted else targets


def make_plan(sweep: Sweep) -> Plan:
    plan = attempt(partial(_plan, sweep))
    if isinstance(plan, Failure):
        raise LowbitError(plan.reason)
    _try_corners(sweep, [*plan.corners.settings, *plan.first])
    return plan


def _plan(sweep: Sweep) -> Plan:
    found = corners.find(sweep)
    first = [_given(sweep, params) for params in sweep.first]
    first += [] if sweep.sampler else found.settings
    targets = sweep.targets_for(found.largest.params)
    names = [target.name for target in targets]
    if len(set(names)) < len(names):
        raise LowbitError(f"targets: each needs a name of its own, but they are {names}.")
    return Plan(sweep, found, first, _baseline(sweep, found.largest), targets)


def _given(sweep: Sweep, params: Params) -> Setting:
    setting = Space(sweep).near(params, usual)
    for name, value in params.items():
        if name not in setting.params or setting.params[name] != value:
            raise LowbitError(f"first: {name}={value!r} is not in the space.")
    return setting


def _baseline(sweep: Sweep, largest: Setting) -> Params | None:
    if sweep.baseline is False:
        if attempt(lambda: recipe_for(sweep, largest.params).needs_teacher) is True:
            raise LowbitError("The recipe distils, so it needs the baseline that is turned off.")
        return None
    if isinstance(sweep.baseline, nn.Module):
        return {}
    given = sweep.baseline if isinstance(sweep.baseline, Mapping) else {}
    if isinstance(sweep.space, Mapping) and (unknown := given.keys() - sweep.space.keys()):
        raise LowbitError(f"baseline: the space has no parameter {min(unknown)!r}.")
    return Space(sweep).near(largest.params | dict(given), usual).params | dict(given)


def _try_corners(sweep: Sweep, settings: list[Setting]) -> None:
    """Raises if not one corner can be built and lowered."""
    failures = []
    for setting in settings:
        failure = attempt(partial(_try, sweep, setting.params))
        if not isinstance(failure, Failure):
            return
        failures.append(failure)
    faults = [failure for failure in failures if failure.kind == "failed"]
    if len(faults) == len(failures):
        raise LowbitError(faults[0].reason)


def _try(sweep: Sweep, params: Params) -> None:
    try:
        model = build(sweep, params, seed=0)
    except TooLarge as error:  # the corners are the smallest models of the space
        raise LowbitError(str(error)) from None
    recipe_for(sweep, params)
    try:
        check_lowers(sweep, params, model)
    except Unsupported as error:
        raise LowbitError(f"{error}{_way_out(sweep, model)}") from None


def _way_out(sweep: Sweep, model: nn.Module) -> str:
    def run_in_onnxruntime() -> None:
        resolve("onnxruntime").scores(export.onnx_model(model, sweep.data), sweep.data.val.x[:2])

    if isinstance(attempt(run_in_onnxruntime), Failure):
        return ""
    return " ONNX Runtime can run this model: use `--target onnxruntime` alone."
