"""What the search itself costs, with trials that do nothing or only sleep.

python -m benchmarks.overhead [empty] [cluster] [--trials 5000]
"""

import argparse
import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from optuna.distributions import FloatDistribution

import lowbit_bench as lb
from lowbit_bench.recipes import Job, Recipe, Trained
from lowbit_bench.search.progress import Progress
from lowbit_bench.store.values import Trial
from tests.search import helpers, node

SPACE = {"width": [2, 4, 8, 16], "x": FloatDistribution(0, 1), "y": FloatDistribution(0, 1)}
NODES, WORKERS, SLEEP_S, ROUNDS = 4, 32, 10.0, 5


@dataclass(frozen=True)
class Sleep(Recipe):
    seconds: float

    def for_baseline(self) -> Recipe:
        return self

    def fit(self, model, job: Job) -> Trained:
        start = time.time()
        time.sleep(self.seconds and self.seconds * np.random.uniform(0.5, 1.5))
        return Trained(model.eval(), {"columns": {"began": start, "ended": time.time()}})


class Marks(Progress):
    """The time and the memory of all processes, at every hundredth trial."""

    def __init__(self) -> None:
        self.done, self.marks = 0, {}

    def measured(self, trial: Trial, target: str) -> None:
        self.done += 1
        if self.done % 100 == 0:
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            self.marks[self.done] = time.perf_counter(), sum(p.memory_info().rss for p in family)


def sweep(trials: int, seconds: float) -> lb.Sweep:
    return helpers.sweep(
        space=SPACE, recipe=lambda p: Sleep(seconds), trials=trials, baseline=False
    )


def empty(options: argparse.Namespace, folder: Path) -> None:
    """Each trial is proposed, built, lowered, scored by the reference and stored."""
    progress = Marks()
    lb.run(sweep(options.trials, 0), db=folder / "empty.db", progress=progress)
    for end in sorted({500, options.trials // 100 * 100}):
        (then, _), (now, memory) = progress.marks[end - 300], progress.marks[end]
        print(f"Trials {end - 300} to {end}: {(now - then) / 0.3:.1f} ms each, {memory >> 20} MiB")
    print(f"Database: {(folder / 'empty.db').stat().st_size / options.trials:.0f} bytes a trial")


def cluster(options: argparse.Namespace, folder: Path) -> None:
    os.environ |= {
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    with ExitStack() as stack:
        head: list[str] = []
        for _ in range(NODES):
            command = [sys.executable, node.__file__, str(folder), str(WORKERS // NODES), *head]
            process = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            )
            stack.callback(node.end, process)
            address = next(line for line in process.stdout if "address " in line).split()[1]
            head = head or [address]
        trials = sweep(WORKERS * (ROUNDS + 2), SLEEP_S)
        records = lb.run(trials, db=folder / "cluster.db", address=head[0], progress=Marks())
    began, ended = records["began"].to_numpy(), records["ended"].to_numpy()
    at_work = [np.count_nonzero((began <= moment) & (moment < ended)) for moment in began]
    start, end = began[np.equal(at_work, WORKERS)].min(), began.max()
    busy = (ended.clip(start, end) - began.clip(start, end)).sum() / WORKERS / (end - start)
    print(f"{WORKERS} workers were {busy:.1%} busy, in the {end - start:.0f} s from when all had")
    print(f"started until the last trial did. A trial sleeps for {SLEEP_S:g} s on average.")


if __name__ == "__main__":
    parts = {"empty": empty, "cluster": cluster}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--trials", type=int, default=5000, help="at least 500")
    arguments = parser.parse_args()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
            parts[part](arguments, Path(scratch))
