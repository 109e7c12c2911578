"""The script that a skilled user would write: Ray Tune, OptunaSearch and stock Brevitas layers.

It prints a line of JSON as each trial ends. `benchmarks.front` starts it, and ends it.
"""

import json
import sys
import tempfile
from typing import Any

import joblib
import torch
from ray import tune
from ray.tune.search.optuna import OptunaSearch
from torch.nn import functional

from benchmarks.front.problems import EPOCHS, PROBLEMS, Params, Problem
from lowbit_bench.search.cluster import runtime

BATCH = 256


def train(p: Params, problem: Problem, tensors: list[Any]) -> None:
    torch.set_num_threads(1)
    x, y, val_x, val_y = map(torch.from_numpy, tensors)
    model = problem.stock(p)
    optimizer = torch.optim.Adam(model.parameters(), p["lr"], fused=True)
    steps = EPOCHS * -(-len(x) // BATCH)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(x)).split(BATCH):
            loss = functional.cross_entropy(model(x[rows]), y[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        predicted = torch.cat([model.eval()(some).argmax(1) for some in val_x.split(1024)])
    error = (predicted != val_y).float().mean().item()
    tune.report({"error": error, "size": problem.packed_bytes(p)})


class Announce(tune.Callback):
    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any) -> None:
        print(json.dumps({"params": trial.config, "error": result["error"]}), flush=True)


def main(name: str, seed: int) -> None:
    problem = PROBLEMS[name]
    data, tensors = problem.data(), []
    for split in (data.train, data.val):
        tensors += [data.normalize(torch.tensor(split.x)).numpy(), split.y]
    search = OptunaSearch(problem.space, metric=["error", "size"], mode=["min", "min"], seed=seed)
    cores = joblib.cpu_count()
    # `connected` is `ray.init` on loopback, without the dashboard and its start-up time.
    with runtime.connected(None, cores, 0), tempfile.TemporaryDirectory() as folder:
        tune.Tuner(
            tune.with_parameters(train, problem=problem, tensors=tensors),
            tune_config=tune.TuneConfig(
                search_alg=search, num_samples=-1, max_concurrent_trials=cores, reuse_actors=True
            ),
            run_config=tune.RunConfig(storage_path=folder, callbacks=[Announce()], verbose=0),
        ).fit()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
