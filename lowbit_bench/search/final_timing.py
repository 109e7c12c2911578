"""Times the front again, when nothing trains."""

import json
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median
from typing import Any

from lowbit_bench.records import Timing
from lowbit_bench.search import identity
from lowbit_bench.search.contenders import contenders
from lowbit_bench.search.failures import Failure
from lowbit_bench.search.ledger import records_on
from lowbit_bench.search.measurer import Measurer
from lowbit_bench.search.measuring import time_quietly
from lowbit_bench.store.values import Measurement, Trial, columns
from lowbit_bench.targets import Target


@dataclass(frozen=True)
class _Entry:
    trial: Trial
    target: Target
    record: Measurement
    timing: Timing

    @property
    def shape(self) -> Hashable:
        """Entries that share it take equally long, so they share one timing."""
        return self.timing.details.get("shape") or self.trial.number

    @property
    def noise(self) -> float:
        """A busy machine can slow most samples, so the doubt is counted from the fastest."""
        if not self.record.provisional:
            return 0.0
        samples_s = self.timing.samples_s
        spread = median(samples_s) / min(samples_s) if min(samples_s) > 0 else 1.0
        return spread * (1 + self.target.noise) - 1


def settle(measurer: Measurer, again: bool = False) -> None:
    """New times can move the front, so this repeats until none on it is provisional.

    `again` also repeats timings that were final.
    """
    tried: set[tuple[int, str]] = set()
    while batches := _due(measurer, tried, again):
        for batch in batches:
            tried |= {(entry.trial.number, entry.target.name) for entry in batch}
            _time(measurer, batch)


def _due(measurer: Measurer, tried: set[tuple[int, str]], again: bool) -> list[list[_Entry]]:
    """What to time, in batches of one target with one set of options."""
    ledger = measurer.ledger
    batches = defaultdict(list)
    for group in _comparable(measurer):
        rows = [e for e in group if not e.trial.baseline]
        near = contenders(
            [columns(e.trial, e.record) for e in rows],
            [e.noise for e in rows],
            ledger.info.objectives,
            ledger.constraints if group[0].target.name == ledger.info.targets[0] else (),
        )
        wanted = [rows[position] for position in near] + [e for e in group if e.trial.baseline]
        fresh = [e for e in group if (e.trial.number, e.target.name) not in tried]
        shapes = {e.shape for e in wanted if again or e.record.provisional}
        for entry in fresh:
            if entry.shape in shapes:
                options = json.dumps(identity.options(entry.target), sort_keys=True)
                batches[entry.target.name, options].append(entry)
    unique = ({e.trial.number: e for e in batch} for batch in batches.values())
    return [list(batch.values()) for batch in unique]


def _comparable(measurer: Measurer) -> list[list[_Entry]]:
    """The records of each target, device and batch size."""
    groups = defaultdict(list)
    steering = measurer.ledger.info.targets[0]
    for trial in measurer.ledger.trials.values():
        for target in measurer.targets_of(trial) if trial.measurements else ():
            if trial.state == "complete" or target.name == steering:
                for record in records_on(trial, target.name):
                    if timing := record.timing:
                        entry = _Entry(trial, target, record, timing)
                        groups[target.name, timing.device, timing.batch].append(entry)
    return list(groups.values())


def _time(measurer: Measurer, batch: list[_Entry]) -> None:
    ledger, target = measurer.ledger, batch[0].target
    timed = list({entry.shape: entry for entry in batch}.values())
    measurer.progress.say(f"Timing {len(timed)} of the best on {target.name}, with nothing else.")
    artifacts = [ledger.store.artifact(ledger.name, entry.trial.number) for entry in timed]
    result = _run(measurer, target, partial(time_quietly, measurer.exam, target, artifacts))
    if isinstance(result, Failure):
        measurer.progress.warn(f"The times on {target.name} stay provisional. {result.reason}")
        return
    by_shape = {e.shape: (e.trial, timings) for e, timings in zip(timed, result, strict=True)}
    for entry in batch:
        source, timings = by_shape[entry.shape]
        if timings:
            ledger.add(entry.trial.number, _final(entry, source, timings))


def _run(measurer: Measurer, target: Target, task: Any) -> Any:
    """The task's result, alone on the target, with patience for a target that is away."""
    lane = measurer.lane(target)
    while not lane.is_lost:
        results: list[Any] = []
        while time.monotonic() < lane.next_try or not lane.pool.has_room(True):
            measurer.events.handle()
        lane.pool.submit(task, results.append, timing=True)
        while not results:
            measurer.events.handle()
        if not isinstance(results[0], Failure) or results[0].kind != "unavailable":
            lane.away_since = None
            return results[0]
        lane.pause(results[0].reason)
    return Failure("unavailable", lane.problem)


def _final(entry: _Entry, source: Trial, timings: Sequence[Timing]) -> list[Measurement]:
    records, first = [], entry.timing
    for timing in timings:
        details = timing.details | {k: first.details.get(k) for k in ("shape", "options")}
        final = replace(timing, columns=first.columns | timing.columns, details=details)
        if source.number != entry.trial.number:  # the time is its twin's, the rest its own
            details |= {"timed_as_trial": source.number}
            final = replace(final, size_bytes=first.size_bytes, columns=first.columns)
        records.append(replace(entry.record, timing=final, provisional=False))
    return records
