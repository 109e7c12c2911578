"""Our side, with its defaults. It prints a line of JSON as each artifact has been measured."""

import json
import sys
import tempfile
from contextlib import nullcontext
from unittest.mock import patch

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
}
OBJECTIVES = ["accuracy", "size_bytes"]


class Announce(Progress):
    def measured(self, trial: Trial, target: str) -> None:
        for record in trial.measurements[-1:]:
            if record.accuracy is not None:
                print(
                    json.dumps({"params": trial.params, "error": 1 - record.accuracy}), flush=True
                )


def main(name: str, seed: int, variant: str) -> None:
    problem = PROBLEMS[name]
    sweep = lb.Sweep(
        data=problem.data(),
        space=problem.space,
        model=problem.ours,
        recipe=lambda p: lb.recipes.QAT(epochs=EPOCHS, lr=p["lr"], plain=variant == "plain"),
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
