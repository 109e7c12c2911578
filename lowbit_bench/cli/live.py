"""The terminal view of a running sweep or measurement, and what is printed when it ends."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import pandas as pd
from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from lowbit_bench.analysis import commands, fronts
from lowbit_bench.cli.console import err, out, printable
from lowbit_bench.cli.tables import front_table
from lowbit_bench.search.progress import Progress, duration
from lowbit_bench.store.values import SweepInfo, Trial

_LIVE_ROWS = 8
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

    def count(self, done: int, total: int, running: int, left_s: float | None) -> None:
        super().count(done, total, running, left_s)
        if not err.is_terminal or not self.ledger:
            return
        if self._stale and (start := time.monotonic()) >= self._next_redraw:
            records = self.ledger.store.results(self.ledger.name)
            self._front = front_table(records, self.ledger.info.targets, limit=_LIVE_ROWS)
            self._stale = False
            self._next_redraw = start + min(10, (time.monotonic() - start) / _REDRAW_SHARE)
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


def show_outcome(records: pd.DataFrame, info: SweepInfo, db: str | None) -> None:
    """The front, and what to type next."""
    out.print(front_table(records, info.targets))
    trials = records[~records["baseline"]].drop_duplicates("trial")
    counts = ", ".join(f"{n} {state}" for state, n in trials["state"].value_counts().items() if n)
    err.print(f"\nTrials: {counts or 'none'}.")
    if marked := sorted(set(records["trial"][records["disagrees"].fillna(False)])):
        err.print(
            f"Warning: the artifacts of trials {', '.join(map(str, marked))} agree with their "
            "PyTorch models on under 99.9% of samples. See the column `agreement`.",
            style="yellow",
        )
    steps = [commands.line(["results", info.name], db), commands.line(["dashboard"], db)]
    front = fronts.pareto(records[~records["baseline"]])
    if len(front):
        steps.append(commands.line(["best", info.name, "--max-size", "20kB"], db))
        steps.append(commands.export(front.loc[front["accuracy"].idxmax()].to_dict(), db))
    err.print(printable("\n  ".join(["Next:", *steps])), soft_wrap=True)
