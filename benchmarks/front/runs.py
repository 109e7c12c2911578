"""Timed runs of one side and their scores. Each is kept as a file, so that a benchmark resumes."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import moocore
import numpy as np

from benchmarks.front.problems import PROBLEMS, Problem
from lowbit_bench import paths
from lowbit_bench.targets import host

Run = list[dict[str, Any]]  # each trial's params and error, and the seconds at which it ended


def folder() -> Path:
    """Times from another kind of machine do not compare."""
    machine = "".join(c if c.isalnum() else "-" for c in host.device_name())
    (place := paths.cache_dir("benchmarks") / "front" / machine).mkdir(parents=True, exist_ok=True)
    return place


def timed(script: str, arguments: list[str], seconds: float, again: bool = False) -> Run:
    """The clock starts before the process does, so imports and start-up count."""
    file = folder() / f"{'-'.join([script, *arguments])}-{seconds:.0f}s.json"
    if again or not file.exists():
        run, start = [], time.monotonic()
        command = [sys.executable, "-m", f"benchmarks.front.{script}", *arguments]
        env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}  # for Ray's workers
        with (
            tempfile.TemporaryDirectory(
                ignore_cleanup_errors=True
            ) as scratch,  # a killed run cannot clean up after itself
            subprocess.Popen(
                command, stdout=subprocess.PIPE, text=True, env=env | {"TMPDIR": scratch}
            ) as process,
        ):
            alarm = threading.Timer(seconds, process.send_signal, [signal.SIGKILL])
            alarm.daemon = True
            alarm.start()
            for line in process.stdout or ():
                if line.startswith('{"params"'):
                    run.append(json.loads(line) | {"seconds": time.monotonic() - start})
                    print(f"{run[-1]['seconds']:.0f} s {line}", end="", file=sys.stderr)
        if time.monotonic() - start < seconds:
            raise SystemExit(f"{script} ended early, with exit code {process.returncode}.")
        file.write_text(json.dumps(run))
    return json.loads(file.read_text())


def parser(description: str | None, problems: list[str], seconds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("problems", nargs="*", default=problems, help=", ".join(PROBLEMS))
    parser.add_argument("--seeds", nargs="+", default=["0", "1", "2"])
    parser.add_argument("--seconds", type=int, default=seconds, help="of our runs")
    parser.add_argument("--again", action="store_true", help="repeats ours after a change")
    return parser


def ours(name: str, variant: str, options: argparse.Namespace) -> list[Run]:
    calls = [[name, seed, variant] for seed in options.seeds]
    return [timed("ours", call, options.seconds, options.again) for call in calls]


def hypervolumes(runs: list[Run], problem: Problem, seconds: int) -> np.ndarray:
    """For each run after each second, as a share of the problem's box on log axes."""
    low, high = np.log([problem.errors, problem.sizes]).T
    curves = np.zeros((len(runs), seconds + 1))
    for run, curve in zip(runs, curves, strict=True):
        points = []
        for trial in run:
            point = np.log([trial["error"], problem.packed_bytes(trial["params"])])
            points.append(((point - low) / (high - low)).clip(0, 1))
            curve[int(np.ceil(trial["seconds"])) :] = moocore.hypervolume(points, ref=[1, 1])
    return curves
