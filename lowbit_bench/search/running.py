"""`lb.run`: opens or resumes a sweep, and sees it through."""

import math
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import joblib
import torch

from lowbit_bench.errors import LowbitError, TargetUnavailable
from lowbit_bench.recipes.devices import cpu_threads
from lowbit_bench.search import final_timing, identity, session
from lowbit_bench.search.cluster.demand import Demand
from lowbit_bench.search.cluster.pool import RayPool
from lowbit_bench.search.driver import REFUSALS_IN_A_ROW, Driver
from lowbit_bench.search.failures import attempt
from lowbit_bench.search.ledger import Ledger, records_on
from lowbit_bench.search.loading import load
from lowbit_bench.search.measurer import Measurer
from lowbit_bench.search.measuring import Exam
from lowbit_bench.search.plan import Plan, make_plan
from lowbit_bench.search.pools import Events, Inline, Pool
from lowbit_bench.search.progress import Progress
from lowbit_bench.search.space import Space, usual
from lowbit_bench.store import Store, engines
from lowbit_bench.sweep import Params, Sweep
from lowbit_bench.targets import Target

if TYPE_CHECKING:
    import pandas as pd


def run(
    sweep: Sweep | str | Path,
    *,
    db: engines.Db = None,
    trials: int | None = None,
    timeout: float | None = None,
    workers: int | None = None,
    targets: Sequence[str | Target] | None = None,
    address: str | None = None,
    gpus_per_trial: float | None = None,
    seed: int | None = None,
    name: str | None = None,
    first: Sequence[Params] | None = None,
    progress: Progress | None = None,
) -> "pd.DataFrame":
    """Runs or resumes a sweep (or a sweep file), and returns its records as `lb.results` does.

    The options are those of `lowbit-bench sweep`. After `timeout` seconds no more trials start.
    """
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    address = _cluster(address, workers, db)
    _check_resources(workers, address, gpus_per_trial)
    progress = progress or Progress()
    with ExitStack() as stack:
        stack.enter_context(session.sigterm_interrupts())
        # By itself, PyTorch takes every core that it sees, whatever a container's limit.
        stack.enter_context(cpu_threads(min(torch.get_num_threads(), joblib.cpu_count())))
        sweep = sweep if isinstance(sweep, Sweep) else load(sweep)
        sweep = _overridden(sweep, targets, trials=trials, seed=seed, name=name, first=first)
        log = stack.enter_context(session.logging_to_file(sweep.stored_name))
        code = identity.parts(sweep)  # before any of the user's functions can change their state
        plan = make_plan(sweep)
        store = stack.enter_context(Store(db))
        _drop_false_start(store, sweep.stored_name, code, progress)
        stack.enter_context(store.lock(sweep.stored_name))
        stack.enter_context(session.closing_targets(plan.targets))
        ledger, run_id = _open(plan, code, store, progress, on_cluster=address is not None)
        progress.say(f"Log: {log}")

        events = Events()
        pool = _pool(plan, ledger, events, progress, workers, address, gpus_per_trial)
        stack.enter_context(closing(pool))
        exam = Exam(sweep.data.val, sweep.data.test, sweep.metrics)
        measurer = Measurer(ledger, exam, plan.targets_of, pool, events, progress)
        driver = Driver(plan, measurer, run_id, deadline)
        on_local_cpus = workers != 0 and not address and not torch.cuda.is_available()
        driver.run(cores=joblib.cpu_count() if on_local_cpus else 0)
        _explain_the_end(driver, progress)
        final_timing.settle(measurer)
        session.require_no_holes(measurer)
        return store.results(ledger.name)


def _explain_the_end(driver: Driver, progress: Progress) -> None:
    refused = driver.screen.refused
    if refused and not driver.done:
        raise LowbitError(
            f"None of the {refused} settings that were tried can keep the constraints. "
            "Loosen them, or add smaller models to the space."
        )
    if driver.used_up:
        skipped = f", and {refused} more would break a constraint" if refused else ""
        progress.say(f"The space has no more settings: all {driver.done} have been tried{skipped}.")
    elif driver.screen.refused_in_a_row >= REFUSALS_IN_A_ROW:
        progress.warn(f"The search ends: {REFUSALS_IN_A_ROW} settings in a row broke a constraint.")


def _cluster(address: str | None, workers: int | None, db: engines.Db) -> str | None:
    """The cluster to join. Inside `ray job submit` that is the job's own."""
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:
        return address
    place = engines.locate(db)
    if isinstance(place, Path) and "runtime_resources" in place.parts:
        raise LowbitError(
            f"{place} lies in this Ray job's working folder, which Ray deletes after the job. "
            "Give --db a postgresql:// URL, or an absolute path on a disk that stays."
        )
    return address or (None if workers == 0 else "auto")


def _check_resources(workers: int | None, address: str | None, gpus: float | None) -> None:
    if workers is not None and workers < 0:
        raise LowbitError(f"--workers cannot be negative; got {workers}.")
    if workers == 0 and (address or gpus is not None):
        raise LowbitError("--workers 0 runs without Ray: leave out --address and --gpus-per-trial.")
    if gpus is not None and not 0 <= gpus <= 1:
        raise LowbitError(f"--gpus-per-trial lies between 0 and 1; got {gpus}.")
    if gpus and not address and not torch.cuda.is_available():
        raise LowbitError("--gpus-per-trial asks for a GPU, but PyTorch finds none here.")


def _overridden(sweep: Sweep, targets: Sequence[str | Target] | None, **given: object) -> Sweep:
    changes = {name: value for name, value in given.items() if value is not None}
    if targets:
        # A target that the file names too keeps the options that it has there.
        own = attempt(lambda: sweep.targets_for(Space(sweep).near({}, usual).params))
        names = [target.name for target in own] if isinstance(own, list) else []
        entries = dict(zip(names, sweep.targets, strict=False))
        listed = [targets] if isinstance(targets, str) else targets
        changes["targets"] = [entries.get(t, t) if isinstance(t, str) else t for t in listed]
    return replace(sweep, **changes)  # type: ignore[arg-type]


def _drop_false_start(store: Store, name: str, code: dict[str, str], progress: Progress) -> None:
    """Mending a file whose sweep never trained a model needs no new name."""
    stored = store.find_sweep(name)
    changed = stored and stored.fingerprint != code
    if changed and all(trial.trained_accuracy is None for trial in store.trials(name)):
        store.remove(name)
        progress.say(f"{name!r} has changed and held no trained model, so it starts afresh.")


def _open(
    plan: Plan, code: dict[str, str], store: Store, progress: Progress, on_cluster: bool
) -> tuple[Ledger, int]:
    """Checks the sweep against its stored self and tries its targets, and only then writes."""
    sweep = plan.sweep
    info = identity.declare(sweep, code, plan.targets)
    stored = store.find_sweep(info.name)
    earlier = store.trials(info.name) if stored else []
    if stored:
        identity.require_same(stored, code)
        identity.require_same_options(info.name, earlier, plan.targets_of)
        info = replace(info, fingerprint=stored.fingerprint | code)
    for target in plan.targets:
        if not (on_cluster and target.on_workers):  # a cluster's workers try those themselves
            _prepare(target, progress, known=any(records_on(t, target.name) for t in earlier))
    run_id = store.start_run(info, identity.provenance(sweep))
    store.save_splits(info.name, sweep.data.val, sweep.data.test)
    ledger = Ledger(store, info)
    for trial in ledger.candidates:  # the constraints or the first target may be new
        ledger.judge(trial)
    done = sum(trial.state != "running" for trial in ledger.settings)
    goals = ", ".join(f"{way} {name}" for name, way in info.objectives.items())
    progress.say(f"Sweep {info.name!r} on {info.dataset}, in {store.label}: {goals}.")
    progress.say(f"{done} of {info.trials} trials are done." if done else f"{info.trials} trials.")
    progress.begin(ledger)
    return ledger, run_id


def _prepare(target: Target, progress: Progress, known: bool) -> None:
    try:
        progress.say(f"{target.name}: {target.prepare()}")
    except TargetUnavailable as error:
        if not known:  # one that has never answered is more likely misspelt than away
            raise
        progress.warn(f"{error} Training goes on, and it is tried again.")


def _pool(
    plan: Plan,
    ledger: Ledger,
    events: Events,
    progress: Progress,
    workers: int | None,
    address: str | None,
    gpus_per_trial: float | None,
) -> Pool:
    if workers == 0:
        return Inline(events)
    done = sum(trial.state not in ("running", "failed") for trial in ledger.settings)
    unmeasured = sum(
        any(not records_on(trial, target.name) for target in plan.targets)
        for trial in ledger.candidates
    )
    tasks = max(0, plan.sweep.trials - done) + unmeasured + 1
    demand = Demand(workers, gpus_per_trial, tasks, plan.corners.most_weights)
    return RayPool(plan, demand, address, events, progress)
