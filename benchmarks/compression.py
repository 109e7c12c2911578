"""Try-and-learn pruning and DNAS on real data, at a scale that suits two cores.

python -m benchmarks.compression [prune] [sequential] [segment] [dnas] [--seeds 0 1 2]

Each float baseline trains in rounds until one gains under half a point, and each round is cached.
Each seed is a sweep of its own, so the same command again resumes.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import pandas as pd
import torch
from torch import nn

import lowbit_bench as lb
from lowbit_bench import metrics, paths
from lowbit_bench.data.download import data_folder
from lowbit_bench.recipes import DNAS, QAT, Job, Recipe, TryAndLearn

IN_FLOAT: dict[str, Any] = {"weight_bits": 32, "act_bits": 32}
SHOWN = ["accuracy", "test_accuracy", "accuracy_drop", "filters_removed", "flops_saved"]
SHOWN += ["compression", "speed_up", "pruning_s"]
LEAST_GAIN = 0.005


@dataclass(frozen=True)
class Task:
    name: str
    data: Callable[[], lb.data.Dataset]
    model: Callable[[], nn.Module]
    pruning: TryAndLearn  # its float_recipe is one round of the baseline


CIFAR = Task(
    "vgg11",
    lambda: lb.data.cifar10(prefer_jpeg=True, augment=[lb.data.Crop(2), lb.data.Flip()]),
    lambda: lb.models.vgg11(width=0.25, **IN_FLOAT),
    TryAndLearn(
        layers="conv*",
        search_epochs=4,
        epochs=2,
        agent_steps=12,
        try_steps=1,
        batch_size=128,
        float_recipe=QAT(epochs=12, lr=4e-3, weight_decay=0.05, batch_size=128, plain=True),
    ),
)
CAMVID = Task(
    "segnet",
    lambda: lb.data.segmentation_folder(
        data_folder("camvid-small"),
        classes=[str(number) for number in range(11)],
        ignore=11,
        size=(96, 128),
        augment=[lb.data.Crop(8), lb.data.Flip()],
    ),
    lambda: lb.models.segnet(11, width=0.125, **IN_FLOAT),
    TryAndLearn(
        reward_share=0.1,
        search_epochs=12,
        epochs=6,
        batch_size=8,
        float_recipe=QAT(epochs=30, batch_size=8, plain=True),
    ),
)


def quantising(p: dict[str, Any]) -> Recipe:
    candidates = None if p["bits"] == "learned" else [int(p["bits"])]
    budget = {"search_epochs": 2, "warm_up": 0, "epochs": 3, "lr": 1e-3, "batch_size": 128}
    return DNAS(candidates=candidates, cost_weight=4, decay=1.2, **budget)


# The task, the one parameter with its values, and the recipe.
PARTS: dict[str, tuple[Task, dict[str, list[Any]], Callable[[Any], Recipe]]] = {
    "prune": (CIFAR, {"mode": ["joint"]}, lambda p: replace(CIFAR.pruning, **p)),
    "sequential": (CIFAR, {"mode": ["sequential"]}, lambda p: replace(CIFAR.pruning, **p)),
    "segment": (CAMVID, {"mode": ["joint"]}, lambda p: replace(CAMVID.pruning, **p)),
    "dnas": (CIFAR, {"bits": ["learned", "2"]}, quantising),
}


def baseline(task: Task, data: lb.data.Dataset) -> nn.Module:
    """The best of the rounds. It never sees the samples that reward the agents."""
    device, best = lb.recipes.pick_device(), (0.0, nn.Module())
    torch.manual_seed(0)
    model = task.model()
    for number in count(1):
        file = paths.cache_dir("benchmarks") / f"{task.name}-{data.fingerprint[:8]}-{number}"
        if not file.exists():
            job = Job(data, device, number, key=file.name)
            trained = task.pruning.for_baseline().fit(model, job).model
            file.with_suffix(".part").write_bytes(lb.recipes.weights_bytes(trained))
            file.with_suffix(".part").replace(file)
        model = lb.recipes.load_weights(task.model(), file)
        accuracy = metrics.accuracy(lb.recipes.predict(model, data, data.val, device), data.val.y)
        print(f"{task.name}, round {number}: {accuracy:.2%} on the validation split", flush=True)
        gain = accuracy - best[0]
        if gain > 0:
            best = accuracy, lb.recipes.load_weights(task.model(), file).eval()
        if gain < LEAST_GAIN:
            break
    return best[1]


def summary(records: pd.DataFrame, names: list[str], target: str) -> pd.DataFrame:
    """Mean and standard deviation over the seeds."""
    records = records[records["target"] == target]
    in_float = records[records["baseline"]].set_index("sweep")["latency_s"]
    records = records.assign(speed_up=records["sweep"].map(in_float) / records["latency_s"])
    labels = records.filter([*(f"params_{name}" for name in names), "variant"])
    labels = labels.apply(lambda row: " ".join(map(str, row.dropna())), axis=1)
    figures = records.filter(SHOWN).groupby(labels.mask(records["baseline"], "float"))
    return figures.agg(lambda values: f"{values.mean():.4g} ± {values.std():.2g}").T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--target", default="cpu", help="where the speed-up is measured")
    parser.add_argument("--workers", type=int, help="as for `lowbit-bench sweep`")
    parser.add_argument("--db", default="compression.db")
    options = parser.parse_args()
    shared = {"db": options.db, "workers": options.workers, "targets": [options.target]}
    for part in options.parts:
        task, space, recipe = PARTS[part]
        data, (values,) = task.data(), space.values()
        sweep = lb.Sweep(
            data=data,
            space=space,
            model=lambda p, build=task.model: build(),
            recipe=recipe,
            baseline=baseline(task, data),
            trials=len(values),
        )
        seeds = [lb.run(sweep, name=f"{part}-seed-{s}", seed=s, **shared) for s in options.seeds]
        if seeds:
            records = pd.concat(seeds, ignore_index=True)
            print(summary(records, list(space), options.target).to_string())


if __name__ == "__main__":
    main()
