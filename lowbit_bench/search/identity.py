"""What makes a sweep the same sweep, and where its records came from."""

import platform
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

from optuna.distributions import distribution_to_json
from pydantic_core import to_jsonable_python

from lowbit_bench.errors import LowbitError
from lowbit_bench.search.fingerprint import fingerprint
from lowbit_bench.store import engines
from lowbit_bench.store.values import Run, SweepInfo, Trial
from lowbit_bench.sweep import Sweep
from lowbit_bench.targets import Target, host

_LIBRARIES = ("lowbit-bench", "torch", "brevitas", "numpy", "optuna", "ray", "onnxruntime")


def declare(sweep: Sweep, code: dict[str, str], targets: Sequence[Target]) -> SweepInfo:
    assert isinstance(sweep.objectives, Mapping)
    space = sweep.space if isinstance(sweep.space, Mapping) else {}
    return SweepInfo(
        name=sweep.stored_name,
        dataset=sweep.data.name,
        data_fingerprint=sweep.data.fingerprint,
        fingerprint=code,
        objectives=dict(sweep.objectives),
        constraints=list(sweep.constraints),
        space={name: distribution_to_json(values) for name, values in space.items()},
        classes=list(sweep.data.classes),
        targets=[target.name for target in targets],
        trials=sweep.trials,
    )


def parts(sweep: Sweep) -> dict[str, str]:
    """A hash for each part that must not change under one name."""
    baseline = sweep.baseline
    code: dict[str, Any] = {"model": sweep.model, "recipe": sweep.recipe}
    code["baseline"] = sorted(baseline.items()) if isinstance(baseline, Mapping) else baseline
    code |= {f"metric {name}": function for name, function in sweep.metrics.items()}
    found = {part: fingerprint(value) for part, value in code.items()}
    return {"data": sweep.data.fingerprint, "python": "{}.{}".format(*sys.version_info), **found}


def provenance(sweep: Sweep) -> Run:
    origin = sweep.origin
    return Run(
        source=engines.without_passwords(origin.source) if origin else None,
        file=str(origin.file) if origin and origin.is_sweep_file else None,
        seed=sweep.seed,
        versions={"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES},
        hardware=host.describe(),
    )


def require_same(stored: SweepInfo, now: Mapping[str, str]) -> None:
    """A new metric extends a sweep; any other difference would mix unlike records."""
    before = stored.fingerprint
    changed = [part for part in now if before.get(part, now[part]) != now[part]]
    if "python" in changed:
        raise LowbitError(
            f"The sweep {stored.name!r} was run under Python {before['python']}, so its code "
            f"cannot be compared under {now['python']}. Resume it there, or give a new --name."
        )
    if changed:
        what = " and the ".join(changed)
        raise _refusal(stored.name, f"The {what} {'have' if changed[1:] else 'has'} changed")


def require_same_options(
    name: str, trials: Iterable[Trial], targets_of: Callable[[Trial], Sequence[Target]]
) -> None:
    for trial in trials:
        if not trial.measurements:
            continue
        targets = {target.name: target for target in targets_of(trial)}
        for record in trial.measurements:
            if not record.timing or record.target not in targets:
                continue
            before, now = record.timing.details.get("options", {}), options(targets[record.target])
            if before != now:
                change = f"The options of {record.target} have changed from {before} to {now}"
                raise _refusal(name, change)


def options(target: Target) -> dict[str, Any]:
    """As they read after a trip through the database."""
    return to_jsonable_python(target.options(), fallback=fingerprint)


def _refusal(name: str, change: str) -> LowbitError:
    return LowbitError(
        f"{change} since the sweep {name!r} was run, so new records would not compare with its "
        "old ones. Give a new --name to keep both, undo the change to resume, or delete the old "
        "sweep with `lowbit-bench remove`."
    )
