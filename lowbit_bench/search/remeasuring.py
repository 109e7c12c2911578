"""`lowbit-bench measure`: stored models on a target, without training."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from lowbit_bench.analysis.fronts import pareto
from lowbit_bench.errors import LowbitError
from lowbit_bench.search import final_timing, identity, session
from lowbit_bench.search.failures import attempt
from lowbit_bench.search.ledger import Ledger, records_on
from lowbit_bench.search.loading import load
from lowbit_bench.search.measurer import Measurer
from lowbit_bench.search.measuring import Exam
from lowbit_bench.search.pools import Events, Inline
from lowbit_bench.search.progress import Progress
from lowbit_bench.store import Store, engines
from lowbit_bench.store.values import Trial
from lowbit_bench.sweep import Sweep
from lowbit_bench.targets import Target, resolve

if TYPE_CHECKING:
    import pandas as pd


def measure(
    sweep: str,
    targets: Sequence[str | Target],
    *,
    db: engines.Db = None,
    front: bool = False,
    again: bool = False,
    file: Sweep | str | Path | None = None,
    progress: Progress | None = None,
) -> "pd.DataFrame":
    """Measures the models that have no record on a target's device. Returns the sweep's records.

    `file` supplies the sweep's own metrics and target options, and splits too large to store.
    """
    progress = progress or Progress()
    with ExitStack() as stack:
        stack.enter_context(session.sigterm_interrupts())
        store = stack.enter_context(Store(db, create=False))
        info = store.sweep(sweep)
        stack.enter_context(store.lock(sweep))
        stack.enter_context(session.logging_to_file(sweep))
        declared = file if isinstance(file, Sweep | None) else load(file)
        ledger = Ledger(store, info)
        exam, trials = _exam(ledger, declared, progress), _chosen(ledger, front)
        makers = [_maker(target, ledger, declared) for target in targets]
        numbers = {trial.number for trial in trials}

        def targets_of(trial: Trial) -> list[Target]:
            made = [make(trial) for make in makers] if trial.number in numbers else []
            return [target for target in made if target.times_baseline or not trial.baseline]

        identity.require_same_options(sweep, trials, targets_of)
        used = [make(trials[-1]) for make in makers]
        stack.enter_context(session.closing_targets(used))
        for target in used:
            progress.say(f"{target.name}: {target.prepare()}")
        progress.begin(ledger)
        events = Events()
        measurer = Measurer(ledger, exam, targets_of, Inline(events), events, progress)
        _request(measurer, trials)
        while measurer.busy:
            measurer.dispatch()
            events.handle()
        final_timing.settle(measurer, again)
        session.require_no_holes(measurer)
        return store.results(sweep)


def _exam(ledger: Ledger, declared: Sweep | None, progress: Progress) -> Exam:
    if declared:
        scored_on = {
            part: value
            for part, value in identity.parts(declared).items()
            if part not in ("model", "recipe", "baseline")
        }
        identity.require_same(ledger.info, scored_on)
        known = {
            n: f for n, f in declared.metrics.items() if f"metric {n}" in ledger.info.fingerprint
        }
        return Exam(declared.data.val, declared.data.test, known)
    splits = ledger.store.splits(ledger.name)
    if splits is None:
        raise LowbitError(f"The data of {ledger.name!r} was too large to store. Give --file too.")
    if any(part.startswith("metric ") for part in ledger.info.fingerprint):
        progress.warn("The sweep's own metrics are code, so they are computed only with --file.")
    return Exam(*splits)


def _chosen(ledger: Ledger, front: bool) -> list[Trial]:
    trials = [trial for trial in ledger.trials.values() if trial.has_artifact]
    if front:
        records = ledger.store.results(ledger.name)
        best = set(pareto(records[~records["baseline"]])["trial"])
        trials = [trial for trial in trials if trial.baseline or trial.number in best]
    if not trials:
        raise LowbitError(f"The sweep {ledger.name!r} holds no model to measure.")
    return sorted(trials, key=lambda trial: not trial.baseline)


def _maker(
    given: str | Target, ledger: Ledger, declared: Sweep | None
) -> Callable[[Trial], Target]:
    """A target named by the user takes its options from the file, or else from its records."""
    plain = resolve(given)
    if isinstance(given, Target):
        return lambda trial: plain
    if declared and (some := next(iter(ledger.settings), None)):
        names = [target.name for target in declared.targets_for(some.params)]
        if plain.name in names:
            position = names.index(plain.name)
            return lambda t: declared.targets_for((some if t.baseline else t).params)[position]
    records = [r for trial in ledger.trials.values() for r in records_on(trial, plain.name)]
    options = [record.timing.details.get("options", {}) for record in records if record.timing]
    if any(other != options[0] for other in options):
        raise LowbitError(f"This sweep varies the options of {plain.name}. Give --file too.")
    configured = resolve(given, options[0]) if options else plain
    return lambda trial: configured


def _request(measurer: Measurer, trials: Sequence[Trial]) -> None:
    devices: dict[str, str] = {}  # what each target's name leads to today
    for trial in trials:
        for target in measurer.targets_of(trial):
            timings = [r.timing for r in records_on(trial, target.name) if r.timing]
            if timings and target.name not in devices:
                devices[target.name] = _device(measurer, trial, target) or timings[0].device
            if not any(timing.device == devices[target.name] for timing in timings):
                measurer.request(trial, target)


def _device(measurer: Measurer, trial: Trial, target: Target) -> str | None:
    ledger, x = measurer.ledger, measurer.exam.val.x
    target.show(x)
    timings = attempt(lambda: target.time(ledger.store.artifact(ledger.name, trial.number), x))
    return timings[0].device if isinstance(timings, list) else None
