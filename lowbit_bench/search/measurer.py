"""Gets every stored model measured on every target, however late a target answers."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from lowbit_bench.search import identity
from lowbit_bench.search.failures import Failure, attempt
from lowbit_bench.search.ledger import Ledger, records_on
from lowbit_bench.search.measuring import Exam, measure
from lowbit_bench.search.pools import Events, Pool, Threads
from lowbit_bench.search.progress import Progress
from lowbit_bench.store.values import Measurement, Trial
from lowbit_bench.targets import Target

PATIENCE_S = 60.0  # how long a target may be away when nothing else is left to do
_LONGEST_PAUSE_S = 15.0
log = logging.getLogger(__name__)


@dataclass
class Lane:
    """The models that wait for one target. They wait in the store, so memory stays flat."""

    pool: Pool
    waiting: deque[tuple[int, Target]] = field(default_factory=deque)
    running: int = 0
    away_since: float | None = None
    next_try: float = 0.0
    problem: str = ""

    @property
    def is_lost(self) -> bool:
        return self.away_since is not None and time.monotonic() - self.away_since > PATIENCE_S

    def pause(self, problem: str) -> None:
        now = time.monotonic()
        self.away_since, self.problem = self.away_since or now, problem
        self.next_try = now + min(_LONGEST_PAUSE_S, 0.25 + (now - self.away_since) / 2)


class Measurer:
    def __init__(
        self,
        ledger: Ledger,
        exam: Exam,
        targets_of: Callable[[Trial], Sequence[Target]],
        workers: Pool,
        events: Events,
        progress: Progress,
    ) -> None:
        self.ledger, self.exam, self.targets_of = ledger, exam, targets_of
        self.workers, self.events, self.progress = workers, events, progress
        self.lanes: dict[str, Lane] = {}
        self.on_measured: Callable[[Trial, Target], None] = lambda trial, target: None

    @property
    def busy(self) -> bool:
        lanes = self.lanes.values()
        return any(lane.running or (lane.waiting and not lane.is_lost) for lane in lanes)

    def request_holes(self, trial: Trial) -> list[str]:
        """Asks for what the trial lacks: a target's record, or a metric that was added since."""
        holes = []
        for target in self.targets_of(trial) if trial.has_artifact else ():
            records = records_on(trial, target.name)
            lacking = (
                records and records[0].timing and self.exam.metrics.keys() - records[0].metrics
            )
            if not records or lacking:
                self.request(trial, target)
                holes.append(target.name)
        return holes

    def request(self, trial: Trial, target: Target) -> None:
        self.lane(target).waiting.append((trial.number, target))

    def lane(self, target: Target) -> Lane:
        if target.name not in self.lanes:
            own = None if target.on_workers else Threads(self.events, target.concurrency)
            self.lanes[target.name] = Lane(own or self.workers)
        return self.lanes[target.name]

    def dispatch(self) -> None:
        # Boards go first: they work on while an inline task holds this thread.
        for lane in sorted(self.lanes.values(), key=lambda lane: lane.pool is self.workers):
            while lane.waiting and time.monotonic() >= lane.next_try and lane.pool.has_room(True):
                number, target = lane.waiting.popleft()
                done = partial(self._measured, number, target)
                lane.pool.submit(self._begin(number, target), done, timing=True)

    def measure_now(self, number: int) -> None:
        """Takes those of a trial's measurements in this thread that wait for a worker."""
        for lane in [lane for lane in self.lanes.values() if lane.pool is self.workers]:
            for entry in [entry for entry in lane.waiting if entry[0] == number]:
                lane.waiting.remove(entry)
                self._measured(*entry, attempt(self._begin(*entry)))

    def _begin(self, number: int, target: Target) -> Callable[[], list[Measurement]]:
        store, name = self.ledger.store, self.ledger.name
        artifact = store.patiently(partial(store.artifact, name, number))
        predicted = store.patiently(partial(store.arrays, name, number)).get("predicted")
        self.lane(target).running += 1
        return partial(measure, self.exam, target, artifact, predicted)

    def _measured(self, number: int, target: Target, result: list[Measurement] | Failure) -> None:
        lane = self.lane(target)
        lane.running -= 1
        if isinstance(result, Failure) and result.kind == "unavailable":
            if lane.away_since is None:
                self.progress.warn(f"{result.reason} Models are kept until {target.name} is back.")
            lane.pause(result.reason)
            lane.waiting.append((number, target))  # last, in case this model brought it down
            return
        lane.away_since = None
        trial = self.ledger.trials[number]
        if isinstance(result, Failure):
            trial = self._note_failure(trial, target, result)
        else:
            trial = self.ledger.add(
                number, [_completed(record, trial, target) for record in result]
            )
        self.progress.measured(trial, target.name)
        self.on_measured(trial, target)

    def _note_failure(self, trial: Trial, target: Target, failure: Failure) -> Trial:
        log.warning(
            "Trial %s on %s: %s\n%s", trial.number, target.name, failure.reason, failure.trace
        )
        steers = target.name == self.ledger.info.targets[0] and not trial.baseline
        if failure.kind == "failed" and steers:  # no record, so that a resume measures it again
            return self.ledger.set_state(trial, "failed", f"On {target.name}: {failure.reason}")
        return self.ledger.add(
            trial.number, [Measurement(target.name, None, reason=failure.reason)]
        )


def _completed(record: Measurement, trial: Trial, target: Target) -> Measurement:
    """With the target's options, and the columns that the recipe noted."""
    assert record.timing
    details = record.timing.details | {"options": identity.options(target)}
    metrics = trial.notes.get("columns", {}) | record.metrics
    return replace(record, metrics=metrics, timing=replace(record.timing, details=details))
