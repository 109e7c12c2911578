"""Our side, with its defaults. It prints a line of JSON as each artifact has been measured."""

import json
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

import torch
from torch import nn

import lowbit_bench as lb
from benchmarks.front.problems import EPOCHS, PROBLEMS
from lowbit_bench.search.progress import Progress
from lowbit_bench.search.sampler import FrontSampler
from lowbit_bench.store.values import Trial

VARIANTS = {  # what each leaves out
    "default": "Nothing",
    "tpe": "Our sampler, for TPE",
    "no-corners": "The cheap first corners",
    "plain": "Our way to train",
    "float32": "bfloat16",
    "stock": "Our layers, for stock ones",
    "unfused": "Our layers, and the fusing of stock ones",
}
OBJECTIVES = ["accuracy", "size_bytes"]


@dataclass(frozen=True, kw_only=True)
class Without(lb.recipes.QAT):
    """Patches the loop where it runs, which is in a worker."""

    variant: str

    def fit(self, model: nn.Module, job: lb.recipes.Job) -> lb.recipes.Trained:
        name = {"float32": "training_dtype", "unfused": "fuse"}[self.variant]
        with patch(f"lowbit_bench.recipes.loop.{name}", lambda *_: torch.float32):
            return lb.recipes.QAT.fit(self, model, job)


class Announce(Progress):
    def measured(self, trial: Trial, target: str) -> None:
        for record in trial.measurements[-1:]:
            if record.accuracy is not None:
                print(
                    json.dumps({"params": trial.params, "error": 1 - record.accuracy}), flush=True
                )


def main(name: str, seed: int, variant: str) -> None:
    problem, recipe = PROBLEMS[name], partial(lb.recipes.QAT, plain=variant == "plain")
    if variant in ("float32", "unfused"):
        recipe = partial(Without, variant=variant)
    sweep = lb.Sweep(
        data=problem.data(),
        space=problem.space,
        model=problem.stock if variant in ("stock", "unfused") else problem.ours,
        recipe=lambda p: recipe(epochs=EPOCHS, lr=p["lr"]),
        objectives=OBJECTIVES,
        # A sampler that the user gives gets no corners.
        sampler=FrontSampler(OBJECTIVES, seed) if variant == "no-corners" else None,
        baseline=False,
        trials=10_000,
        seed=seed,
    )
    tpe = patch("lowbit_bench.search.proposer.FrontSampler.sample_relative", lambda *_: {})
    with tempfile.TemporaryDirectory() as folder, tpe if variant == "tpe" else nullcontext():
        lb.run(sweep, db=f"{folder}/front.db", progress=Announce())


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
