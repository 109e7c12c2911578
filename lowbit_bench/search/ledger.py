"""A sweep's trials: written through to the store, and judged against its goals."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from lowbit_bench.store import Store
from lowbit_bench.store.goals import Constraint, breaches
from lowbit_bench.store.values import Measurement, Outcome, SweepInfo, Trial, columns


class Ledger:
    def __init__(self, store: Store, info: SweepInfo) -> None:
        self.store, self.info, self.name = store, info, info.name
        self.constraints = [Constraint.parse(text) for text in info.constraints]
        self.trials = {trial.number: trial for trial in store.trials(self.name)}
        self.device: str | None = None  # the one whose times steer: the last to be heard from
        self._shape_times: dict[tuple[str, str], list[float]] = {}
        for trial in self.trials.values():
            self._note_times(trial.measurements)

    @property
    def baseline(self) -> Trial | None:
        return next((trial for trial in self.trials.values() if trial.baseline), None)

    @property
    def candidates(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if not trial.baseline]

    @property
    def settings(self) -> list[Trial]:
        """The trials that the sweep asked for, without the children that they brought."""
        return [trial for trial in self.candidates if trial.parent is None]

    def refresh(self, number: int) -> Trial:
        self.trials[number] = self.store.patiently(lambda: self.store.trial(self.name, number))
        return self.trials[number]

    def finish(self, number: int, outcome: Outcome) -> list[Trial]:
        """The trial, then its children."""
        self.store.finish_trial(self.name, number, outcome)
        find = partial(self.store.children, self.name, number)
        children = self.store.patiently(find) if outcome.children else []
        self.trials |= {child.number: child for child in children}
        return [self.refresh(number), *children]

    def add(self, number: int, measurements: Sequence[Measurement]) -> Trial:
        self.store.add_measurements(self.name, number, measurements)
        self._note_times(measurements)
        return self.judge(self.refresh(number))

    def set_state(self, trial: Trial, state: str, reason: str | None) -> Trial:
        if (trial.state, trial.reason) == (state, reason):
            return trial
        self.store.set_state(self.name, trial.number, state, reason)
        return self.refresh(trial.number)

    def judge(self, trial: Trial) -> Trial:
        """A model is infeasible if the first target cannot run it or it breaks a constraint."""
        records = records_on(trial, self.info.targets[0])
        if trial.baseline or not records or trial.state == "stopped":
            return trial
        broken = breaches(self.constraints, columns(trial, records[0]), "is")
        reason = records[0].reason or broken or None
        return self.set_state(trial, "infeasible" if reason else "complete", reason)

    def as_steering(self, trial: Trial) -> Trial:
        """The trial as the sampler may see it: on one device, with one time for each shape."""
        for record in records_on(trial, self.info.targets[0]):
            if record.timing and record.timing.device == self.device:
                shape = (record.timing.device, record.timing.details.get("shape") or "")
                samples_s = self._shape_times.get(shape, record.timing.samples_s)
                steady = replace(record, timing=replace(record.timing, samples_s=samples_s))
                return replace(trial, measurements=[steady])
        return replace(trial, measurements=[])

    def figures(self, trial: Trial) -> dict[str, Any]:
        """Its columns as the sampler may see them."""
        return columns(trial, next(iter(self.as_steering(trial).measurements), None))

    def _note_times(self, measurements: Sequence[Measurement]) -> None:
        timings = [m.timing for m in measurements if m.timing and m.target == self.info.targets[0]]
        for timing in sorted(timings, key=lambda timing: timing.batch):
            self.device = timing.device
            if shape := timing.details.get("shape"):
                self._shape_times.setdefault((timing.device, shape), timing.samples_s)


def records_on(trial: Trial, target: str) -> list[Measurement]:
    """The smallest batch size first, and within it the newest."""
    records = [record for record in reversed(trial.measurements) if record.target == target]
    return sorted(records, key=lambda record: record.timing.batch if record.timing else 0)
