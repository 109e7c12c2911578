"""Small sweeps. The search's own logic is tested with no training and with times that are set."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass

import numpy as np
from torch import nn

import lowbit_bench as lb
from lowbit_bench.graph import layer_costs, reference
from lowbit_bench.recipes import Recipe, Trained
from lowbit_bench.records import Timing
from lowbit_bench.targets import Target


class Notes:
    """What happened, kept out of fingerprints."""

    def __init__(self):
        self.items = []

    def __reduce__(self):
        return Notes, ()


fits = Notes()


def data(seed=0):
    x = np.random.default_rng(seed).integers(0, 256, (400, 6), np.uint8)
    return lb.data.arrays(x, x[:, 0] > 100)


def model(p):
    return nn.Sequential(nn.Linear(6, p["width"]), nn.ReLU(), nn.Linear(p["width"], 2))


@dataclass(frozen=True)
class Untrained(Recipe):
    distils: bool = False
    error: Exception | None = None

    @property
    def needs_teacher(self):
        return self.distils

    def for_baseline(self):
        return Untrained()

    def fit(self, model, job):
        fits.items.append(job)
        if self.error:
            raise self.error
        return Trained(model.eval())


class Stopwatch(Target):
    """Runs the reference, and says that a MAC takes a microsecond."""

    name = "stopwatch"
    device = "desk"

    def __init__(self, gain=1.0):
        self.gain = gain
        self.quiet_batches = []

    def prepare(self):
        return "ready"

    def scores(self, artifact, x):
        return reference.run(artifact, x)

    def time(self, artifact, x):
        macs = sum(layer.macs for layer in layer_costs(artifact))
        return [Timing(self.device, "reference", macs, [macs * 1e-6 * self.gain])]

    def time_quietly(self, artifacts, x):
        self.quiet_batches.append(len(artifacts))
        return [Stopwatch.time(self, artifact, x) for artifact in artifacts]


def sweep(**changes):
    declared = {
        "name": "small",
        "data": data(),
        "space": {"width": [2, 4, 8, 16], "spare": [0, 1]},
        "model": model,
        "recipe": lambda p: Untrained(),
        "targets": [Stopwatch()],
        "trials": 4,
    }
    return lb.Sweep(**declared | changes)


def trials(records):
    """One row for each trial, without the baseline."""
    return records[~records["baseline"]].drop_duplicates("trial")


def start(*arguments, cwd, env=None, prefix=()):
    """The command in a process group of its own, with its stderr in `cwd`/stderr."""
    with (cwd / "stderr").open("w") as stderr:
        return subprocess.Popen(
            [*prefix, sys.executable, "-m", "lowbit_bench.cli", *map(str, arguments)],
            cwd=cwd,
            env=os.environ | (env or {}),
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            start_new_session=True,
        )


def wait_for(condition, process=None, patience_s=120):
    deadline = time.monotonic() + patience_s
    while not (found := condition()):
        assert not process or process.poll() is None, "the command ended early"
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found
