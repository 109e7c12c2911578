"""Try-and-learn pruning and DNAS on real data, with the networks and budgets of the examples.

python -m benchmarks.compression [prune] [segment] [dnas] [--seeds 3] [--db compression.db]

Each float baseline is trained once, with its epochs doubled until that gains under half a point,
and is cached. Each seed is a sweep of its own, so the same command again resumes.
"""

import argparse
import runpy
from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from torch import nn

import lowbit_bench as lb
from lowbit_bench import metrics, paths

EXAMPLES = {"prune": "cifar10_prune", "segment": "camvid_prune", "dnas": "cifar10_dnas"}
SETTINGS: dict[str, list[dict[str, Any]]] = {
    "prune": [{"bound": 2, "mode": "joint"}, {"bound": 2, "mode": "sequential"}],
    "segment": [{"bound": 2}],
    "dnas": [{"bits": "learned"}, {"bits": "2"}, {"bits": "3"}],
}
SHOWN = ["accuracy", "test_accuracy", "accuracy_drop", "filters_removed", "flops_saved"]
SHOWN += ["compression", "speed_up", "pruning_s"]
LEAST_GAIN = 0.005


def baseline(sweep: lb.Sweep, params: dict[str, Any], most_epochs: int) -> nn.Module:
    recipe, data, device = sweep.recipe(params), sweep.data, lb.recipes.pick_device()
    epochs, best = recipe.float_recipe.epochs, (0.0, nn.Module())
    while epochs <= most_epochs:
        torch.manual_seed(0)
        model = lb.models.float_twin(sweep.model(params))
        file = paths.cache_dir("benchmarks") / f"{sweep.name}-{data.fingerprint[:8]}-{epochs}"
        if not file.exists():
            longer = replace(recipe, float_recipe=replace(recipe.float_recipe, epochs=epochs))
            trained = longer.for_baseline().fit(model, lb.recipes.Job(data, device, 0))
            file.with_suffix(".part").write_bytes(lb.recipes.weights_bytes(trained.model))
            file.with_suffix(".part").replace(file)
        model = lb.recipes.load_weights(model, file).eval()
        accuracy = metrics.accuracy(lb.recipes.predict(model, data, data.val, device), data.val.y)
        print(f"Float, {epochs} epochs: {accuracy:.2%} on the validation split", flush=True)
        gain, best = accuracy - best[0], max(best, (accuracy, model), key=lambda each: each[0])
        if gain < LEAST_GAIN:
            return best[1]
        epochs *= 2
    print("The baseline reached --most-epochs before it was seen to stop improving.")
    return best[1]


def summary(records: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Mean and standard deviation over the seeds."""
    records = records[records["target"] == "cpu"]
    in_float = records[records["baseline"]].set_index("sweep")["latency_s"]
    records = records.assign(speed_up=records["sweep"].map(in_float) / records["latency_s"])
    labels = records.filter([*(f"params_{name}" for name in names), "variant"])
    labels = labels.apply(lambda row: " ".join(map(str, row.dropna())), axis=1)
    figures = records.filter(SHOWN).groupby(labels.mask(records["baseline"], "float"))
    return figures.agg(lambda values: f"{values.mean():.4g} ± {values.std():.2g}").T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(EXAMPLES), help=", ".join(EXAMPLES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--most-epochs", type=int, default=400, help="of a baseline")
    parser.add_argument("--workers", type=int, help="as for `lowbit-bench sweep`")
    parser.add_argument("--db", default="compression.db")
    options = parser.parse_args()
    for part in options.parts:
        sweep = runpy.run_path(str(paths.bundled("sweeps") / f"{EXAMPLES[part]}.py"))["sweep"]
        settings = SETTINGS[part]
        trained = baseline(sweep, settings[0], options.most_epochs)
        sweep = replace(sweep, baseline=trained, first=settings, trials=len(settings))
        shared = {"db": options.db, "workers": options.workers}
        seeds = [
            lb.run(sweep, name=f"{part}-seed-{seed}", seed=seed, **shared)
            for seed in range(options.seeds)
        ]
        print(summary(pd.concat(seeds, ignore_index=True), list(settings[0])).to_string())


if __name__ == "__main__":
    main()
