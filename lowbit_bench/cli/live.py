"""The terminal view of a running sweep or measurement, and what is printed when it ends."""

import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from lowbit_bench.cli.console import err, out, printable
from lowbit_bench.cli.tables import front_table
from lowbit_bench.search.progress import Progress, duration
from lowbit_bench.store import engines
from lowbit_bench.store.values import Trial

if TYPE_CHECKING:
    import pandas as pd

_REDRAW_SHARE = 0.02  # of the driver's time may go into the table of the front


class LiveProgress(Progress):
    """Lines that scroll, above a bar and the front so far if stderr is a terminal."""

    def __init__(self) -> None:
        self.live = Live(console=err, transient=True, refresh_per_second=2)
        self._front: RenderableType = ""
        self._stale, self._next_redraw = True, 0.0

    def say(self, text: str) -> None:
        err.print(printable(text), soft_wrap=True)

    def warn(self, text: str) -> None:
        err.print(printable(f"Warning: {text}"), style="yellow", soft_wrap=True)

    def measured(self, trial: Trial, target: str) -> None:
        super().measured(trial, target)
        self._stale = True

    def count(self, done: int, running: int, left_s: float | None) -> None:
        super().count(done, running, left_s)
        if not err.is_terminal or not self.ledger:
            return
        if self._stale and (start := time.monotonic()) >= self._next_redraw:
            self._front = front_table(self.ledger.store.results(self.ledger.name))
            self._stale = False
            self._next_redraw = start + min(10, (time.monotonic() - start) / _REDRAW_SHARE)
        total = self.ledger.info.trials
        left = f", about {duration(left_s)} left" if left_s else ""
        status = Table.grid(padding=(0, 1))
        status.add_row(
            ProgressBar(total, done, width=30), f"{done}/{total} trials, {running} running{left}"
        )
        self.live.update(Group(status, self._front))
        self.live.start()


@contextmanager
def live_progress() -> Iterator[LiveProgress]:
    progress = LiveProgress()
    try:
        with redirect_stdout(sys.stderr):  # what the user's code prints is no data
            yield progress
    finally:
        progress.live.stop()


def show_outcome(records: "pd.DataFrame", name: str, db: str | None) -> None:
    """The front, and what to type next."""
    import lowbit_bench as lb

    out.print(front_table(records))
    trials = records[~records["baseline"]].drop_duplicates("trial")
    counts = ", ".join(f"{n} {state}" for state, n in trials["state"].value_counts().items() if n)
    err.print(f"\nTrials: {counts or 'none'}.")
    if marked := sorted(set(records["trial"][records["disagrees"].fillna(False)])):
        err.print(
            f"Warning: the artifacts of trials {', '.join(map(str, marked))} agree with their "
            "PyTorch models on under 99.9% of samples. See the column `agreement`.",
            style="yellow",
        )
    sweep = shlex.quote(name)
    steps = [f"results {sweep}", "dashboard"]
    front = lb.pareto(records)
    if len(front := front[~front["baseline"]]):
        best = front.loc[front["accuracy"].idxmax()]
        form = {"fhe": "fhe", "onnxruntime": "onnx"}.get(best["target"].partition("+")[0], "c")
        steps += [f"best {sweep} --max-size 20kB"]
        steps += [f"export {sweep} {best['trial']} --format {form} -o model"]
    where = f" --db {shlex.quote(engines.label(engines.locate(db)))}" if db else ""
    lines = "".join(f"\n  lowbit-bench {step}{where}" for step in steps)
    err.print(printable(f"Next:{lines}"), soft_wrap=True)
