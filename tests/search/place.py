"""A user's project on disk, for the tests that run the command in real processes."""

import secrets

import pytest

from tests.search.helpers import start
from tests.search.node import end

# Each fit leaves a file WIDTH-PID-NODE in $SIGNS, and waits there while `hold` says so.
RECIPES = """
import os, time
from pathlib import Path
import torch
import lowbit_bench as lb

class Signed(lb.recipes.Recipe):
    def __init__(self, width):
        self.width = width

    def for_baseline(self):
        return Signed(0)

    def fit(self, model, job):
        signs, node = Path(os.environ["SIGNS"]), os.environ.get("NODE", "here")
        (signs / f"{self.width}-{os.getpid()}-{node}").write_text(str(torch.get_num_threads()))
        while any((signs / f"hold-{what}").exists() for what in (self.width, node)):
            time.sleep(0.02)
        if (signs / f"die-{self.width}").exists():
            os.kill(os.getpid(), 9)  # as the kernel does when memory runs out
        print("chatter")
        return lb.recipes.QAT(epochs=1).fit(model, job)
"""
SWEEP = """
import numpy as np
from brevitas.nn import QuantLinear
from brevitas.quant import Int8WeightPerTensorFloat
from torch import nn
import lowbit_bench as lb
from lowbit_bench.data import mapped

mapped.MEMORY_LIMIT = 1000  # the training split is a file in the driver's cache
x = np.random.default_rng(0).integers(0, 256, (400, 6), np.uint8)

class Mine(Int8WeightPerTensorFloat):
    bit_width = 3

def recipe(p):
    from parts.recipes import Signed
    return Signed(p["width"])

sweep = lb.Sweep(
    data=lb.data.arrays(x, x[:, 0] > 100),
    space={"width": [2, 3, 4, 5, 6]},
    first=[{"width": width} for width in (2, 3, 4, 5, 6)],
    model=lambda p: nn.Sequential(
        QuantLinear(6, p["width"], weight_quant=Mine), nn.ReLU(), nn.Linear(p["width"], 2)
    ),
    recipe=recipe,
    trials=4,
)
"""


@pytest.fixture
def place(tmp_path):
    """A project, and a way to start processes that are all ended afterwards."""

    class Place:
        root, project, signs = tmp_path, tmp_path / "my prôject", tmp_path / "signs"
        env = {"SIGNS": str(signs), "RAY_AUTH_TOKEN": secrets.token_hex(16)}  # noqa: RUF012
        started = []  # noqa: RUF012

        def sweep(self, *options, env=(), prefix=()):
            file = self.project / "mine.py"
            env = self.env | dict(env)
            self.started.append(
                start("sweep", file, *options, cwd=tmp_path, env=env, prefix=prefix)
            )
            return self.started[-1]

        def fits(self, pattern="[1-9]*"):
            return [sign.name.split("-") for sign in self.signs.glob(pattern)]

        @property
        def stderr(self):
            return (tmp_path / "stderr").read_text()

    place = Place()
    place.signs.mkdir()
    (place.project / "parts").mkdir(parents=True)
    (place.project / "parts" / "recipes.py").write_text(RECIPES)
    (place.project / "mine.py").write_text(SWEEP)
    yield place
    for process in place.started:
        if process.poll() is None:
            end(process)
        process.wait()
        process.stdout.close()
