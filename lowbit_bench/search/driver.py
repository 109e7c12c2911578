"""The loop that keeps the workers busy until the sweep has its trials."""

import logging
import re
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from lowbit_bench.data.mapped import hash_json
from lowbit_bench.errors import LowbitError
from lowbit_bench.recipes.devices import cpu_threads
from lowbit_bench.search import repeats
from lowbit_bench.search.failures import Failure, attempt
from lowbit_bench.search.ledger import records_on
from lowbit_bench.search.measurer import Measurer
from lowbit_bench.search.plan import Plan
from lowbit_bench.search.pools import Background
from lowbit_bench.search.proposer import Proposer, as_json
from lowbit_bench.search.screening import Figures, Screen
from lowbit_bench.search.space import Setting, Space
from lowbit_bench.search.trial import StoredTeacher, as_variant, recipe_for, seed_for, train
from lowbit_bench.store.values import REPEAT, Outcome, Trial, columns
from lowbit_bench.sweep import Params
from lowbit_bench.targets import Target

FAILURES_ALIKE = 3  # this many, before any trial has worked, end the run
REFUSALS_IN_A_ROW = 100  # end the search for a setting that could keep the constraints
_LIGHT_WEIGHTS, _LIGHT_THREADS = 1_000_000, 2  # a smaller dense net has no use for more threads
_LOOK_AHEAD = 8  # settings to draw in search of one that can start without the teacher
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Queued:
    setting: Setting
    needs_teacher: bool
    number: int | None = None  # of a trial that runs again
    repeat_of: tuple[int, int] | None = None  # the parent, and the new seed
    unscreened: bool = False


class Driver:
    def __init__(self, plan: Plan, measurer: Measurer, run: int, deadline: float) -> None:
        self.plan, self.sweep, self.measurer, self.run_id = plan, plan.sweep, measurer, run
        self.ledger, self.workers = measurer.ledger, measurer.workers
        self.progress, self.deadline = measurer.progress, deadline
        self.proposer = Proposer(plan, self.ledger)
        self.screen = Screen(plan, measurer, self._passed, self._refused)
        self.queue: deque[_Queued] = deque()
        self.training: dict[int, float] = {}  # trial -> when it started
        self.unproposed = self.sweep.trials - len(self.ledger.settings)
        self.total = int(min(self.sweep.trials, Space(self.sweep).size()))
        self.done = sum(trial.state != "running" for trial in self.ledger.settings)
        self.durations: deque[float] = deque(maxlen=50)
        self.failures: list[Trial] = []
        self.teacher: StoredTeacher | None = None
        self.baseline_is_due = False
        self.awaits_teacher = False
        self.used_up = False
        self.here = Background(measurer.events)
        measurer.on_measured = self._measured

    def run(self, cores: int) -> None:
        """With `cores`, this process trains the baseline, as it need not wait for workers."""
        try:
            self._resume()
            if self.baseline_is_due and cores and self._wants_more():
                self._start_here(cores)
            while self._is_busy() or self._wants_more() or self._repeats():
                self.screen.dispatch()
                self.measurer.dispatch()
                self._start_trials()
                self._show_progress()
                self.measurer.events.handle()
        finally:
            self.here.close()

    def _show_progress(self) -> None:
        self.progress.count(
            self.done, max(self.done, self.total), len(self.training), self._time_left()
        )

    def _resume(self) -> None:
        trials = self.ledger.settings
        # Failures with no success beside them point at the set-up, which may have been mended.
        all_failed = all(trial.state in ("failed", "running") for trial in trials)
        for trial in trials:
            if trial.state == "running" or (all_failed and not trial.has_artifact):
                self.done -= trial.state != "running"
                self._enqueue(trial.params, number=trial.number)
                self.proposer.expect(trial.params)
            elif self.ledger.info.targets[0] in self.measurer.request_holes(trial):
                self.proposer.expect(trial.params)
        for child in (trial for trial in self.ledger.candidates if trial.parent is not None):
            if child.state == "running":
                self._enqueue(child.params, number=child.number)
            self.measurer.request_holes(child)
        baseline = self.ledger.baseline
        if baseline and self._load_teacher(baseline):
            self.measurer.request_holes(baseline)
        else:
            self.baseline_is_due = self.awaits_teacher = self.plan.baseline is not None

    def _enqueue(self, params: Params, **place: Any) -> None:
        self.queue.append(_Queued(Setting(dict(params), {}), self._needs_teacher(params), **place))

    def _repeats(self) -> bool:
        """Queues more seeds for the front, when all else is done. Whether there are any."""
        if self.sweep.repeats > 1 and time.monotonic() < self.deadline:
            for parent, seed in repeats.due(self.ledger, self.sweep.repeats):
                self._enqueue(parent.params, repeat_of=(parent.number, seed))
        return self._wants_more()

    def _is_busy(self) -> bool:
        return bool(self.training or self.screen.running or self.measurer.busy)

    def _wants_more(self) -> bool:
        left = self.baseline_is_due or self.queue or (self.unproposed > 0 and not self.used_up)
        return bool(left) and time.monotonic() < self.deadline

    def _start_trials(self) -> None:
        while self._wants_more() and self.workers.has_room():
            if self.baseline_is_due:
                number, teacher = self._open_baseline(), None
            elif not (queued := self._next()):
                return
            elif queued.unscreened:
                self.screen.start(queued.setting)
                continue
            else:
                number = self._open(queued)
                teacher = self.teacher if queued.needs_teacher else None
            self.workers.submit(self._task(number, teacher), partial(self._trained, number))

    def _next(self) -> _Queued | None:
        """The first setting that can start now. Those that must wait stay in the queue."""
        if len(self.training) + self.screen.running >= self.workers.size:
            return None
        while True:
            for queued in self.queue:
                if not (queued.needs_teacher and self.awaits_teacher):
                    self.queue.remove(queued)
                    return queued
            if self.unproposed <= 0 or len(self.queue) >= _LOOK_AHEAD or not self._draw():
                return None

    def _draw(self) -> bool:
        setting = None if self.used_up else self.proposer.propose()
        if setting is None:
            self.used_up = True
            return False
        self.unproposed -= 1
        waits, unscreened = self._needs_teacher(setting.params), self.screen.applies_to(setting)
        self.queue.append(_Queued(setting, waits, unscreened=unscreened))
        return True

    def _passed(self, setting: Setting) -> None:
        self.queue.appendleft(_Queued(setting, self._needs_teacher(setting.params)))

    def _refused(self, setting: Setting, least: Figures) -> None:
        """Only trained settings count as trials."""
        self.proposer.refuse(setting, least)
        self.unproposed += 1
        if self.screen.refused_in_a_row >= REFUSALS_IN_A_ROW:
            self.unproposed = 0

    def _needs_teacher(self, params: Params) -> bool:
        # A recipe that raises here does so again in its trial, where that is recorded.
        return attempt(lambda: recipe_for(self.sweep, params).needs_teacher) is True

    def _open(self, queued: _Queued, baseline: bool = False) -> int:
        store, setting, number = self.ledger.store, queued.setting, queued.number
        if number is None:
            parent, seed = queued.repeat_of or (None, seed_for(self.sweep, setting.params))
            number = store.start_trial(
                self.run_id,
                setting.params,
                seed=seed,
                distributions=as_json(setting),
                baseline=baseline,
                parent=parent,
            )
        else:
            store.restart_trial(self.run_id, number)
        self.ledger.refresh(number)
        self.training[number] = time.monotonic()
        return number

    def _task(self, number: int, teacher: StoredTeacher | None = None) -> Callable[[], Outcome]:
        trial = self.ledger.trials[number]
        same = [self.ledger.info.fingerprint[part] for part in ("data", "model", "recipe")]
        same += [trial.params, trial.seed, trial.baseline, teacher and teacher.digest]
        fit = partial(train, self.sweep, trial.params, trial.seed, baseline=trial.baseline)
        return partial(fit, teacher=teacher, key=hash_json(same))

    def _open_baseline(self) -> int:
        self.baseline_is_due, old = False, self.ledger.baseline
        params = old.params if old else dict(self.plan.baseline or {})
        queued = _Queued(Setting(params, {}), False, old.number if old else None)
        return self._open(queued, baseline=True)

    def _start_here(self, cores: int) -> None:
        """If all wait for the teacher, it gets the cores that it can use."""
        corners, number = self.plan.corners, self._open_baseline()
        all_wait = all(self._needs_teacher(setting.params) for setting in corners.settings)
        light = not corners.convolves and corners.most_weights <= _LIGHT_WEIGHTS
        threads = 1 if not all_wait else min(cores, _LIGHT_THREADS) if light else cores
        if all_wait and light and threads == cores:
            # With no core to spare, Ray's start would hold up the first result by a third.
            self._train_now(number, threads)
            self._try_smallest_now()
        else:
            task = cpu_threads(threads)(self._task(number))
            self.here.submit(task, partial(self._trained, number))

    def _try_smallest_now(self) -> None:
        """Any other setting, or a second try, could be one that brings its process down."""
        if self.ledger.settings or not self._wants_more() or not (queued := self._next()):
            return
        if queued.unscreened or queued.setting != self.plan.corners.settings[0]:
            self.queue.appendleft(queued)
            return
        number = self._open(queued)
        self._train_now(number, self.workers.threads, self.teacher)
        self.measurer.measure_now(number)

    def _train_now(self, number: int, threads: int, teacher: StoredTeacher | None = None) -> None:
        self._show_progress()
        with cpu_threads(threads):
            self._trained(number, attempt(self._task(number, teacher)))

    def _trained(self, number: int, outcome: Outcome | Failure) -> None:
        if isinstance(outcome, Failure):
            outcome = Outcome("failed", outcome.reason)
        is_repeat = self.ledger.trials[number].is_repeat
        outcome = as_variant(outcome, REPEAT) if is_repeat else outcome
        trial, *children = self.ledger.finish(number, outcome)
        took = time.monotonic() - self.training.pop(number)
        for each in (trial, *children):
            self.measurer.request_holes(each)
        if not trial.has_artifact:
            log.warning("Trial %s: %s\n%s", number, trial.reason, trial.notes.get("traceback", ""))
            self.progress.ended(trial)
        if trial.baseline:
            self._baseline_ended(trial)
        elif not is_repeat:
            self.done += 1
            self.durations.append(took)
            if not trial.has_artifact:
                self._conclude(trial)

    def _baseline_ended(self, baseline: Trial) -> None:
        self.awaits_teacher = False
        settings = [*self.plan.corners.settings, *(queued.setting for queued in self.queue)]
        if not self._load_teacher(baseline) and any(
            self._needs_teacher(s.params) for s in settings
        ):
            raise LowbitError(f"The baseline, which is the teacher, failed. {baseline.reason}")

    def _load_teacher(self, baseline: Trial) -> bool:
        store = self.ledger.store
        weights = store.patiently(lambda: store.file(self.ledger.name, baseline.number, "weights"))
        self.teacher = StoredTeacher(baseline.params, weights) if weights else None
        return self.teacher is not None

    def _measured(self, trial: Trial, target: Target) -> None:
        asked_for = not trial.baseline and trial.parent is None
        if asked_for and target.name == self.ledger.info.targets[0]:
            self._require_goals(trial, target)
            self._conclude(trial)

    def _require_goals(self, trial: Trial, target: Target) -> None:
        goals = [*self.ledger.info.objectives, *(c.name for c in self.ledger.constraints)]
        for record in records_on(trial, target.name)[:1]:
            found = columns(trial, record)
            if record.timing and (unknown := [name for name in goals if name not in found]):
                usable = ", ".join(name for name in found if not name.startswith("test_"))
                raise LowbitError(
                    f"Records on {target.name} have no column {unknown[0]!r} for an objective or "
                    f"a constraint. They have: {usable}. The trained models are kept."
                )

    def _conclude(self, trial: Trial) -> None:
        self.proposer.tell(trial)
        if trial.state != "failed":
            return
        self.failures.append(trial)
        alike = [t for t in self.failures if _kind(t) == _kind(trial)]
        worked = any(t.state != "failed" and t.measurements for t in self.ledger.settings)
        if len(alike) >= FAILURES_ALIKE and not worked:
            trace = trial.notes.get("traceback", "")
            raise LowbitError(
                f"The first {len(alike)} trials failed alike. {trial.reason}\n\n{trace}"
            )

    def _time_left(self) -> float | None:
        if not self.durations:
            return None
        usual, now = sum(self.durations) / len(self.durations), time.monotonic()
        beyond_space = self.sweep.trials - self.total
        waiting = len(self.queue) + (0 if self.used_up else max(0, self.unproposed - beyond_space))
        running = [max(0.0, usual - (now - start)) for start in self.training.values()]
        whole = (waiting * usual + sum(running)) / self.workers.size
        return min(whole, max(0.0, self.deadline - now) + usual)


def _kind(trial: Trial) -> str:
    """Its reason without the numbers, which differ from setting to setting."""
    return re.sub(r"\d+", "", trial.reason or "")
