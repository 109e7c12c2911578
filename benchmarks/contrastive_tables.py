"""Linear accuracy on CIFAR-10's validation split: by loss, and by temperature and bit-width.

python -m benchmarks.contrastive_tables [--tables losses bits] [--seeds 3] [--epochs 10]

Each cell is a trial of a sweep, so its accuracy is the artifact's. Run the command again to resume:
finished trials are in the database, and finished epochs in the cache.
"""

import argparse
from dataclasses import replace
from typing import Any

import pandas as pd

import lowbit_bench as lb
from lowbit_bench.data import Dataset

RANDOM = "random encoder"
SPACES: dict[str, dict[str, list[Any]]] = {
    "losses": {"loss": [RANDOM, "simclr", "sogclr", "isogclr"], "bits": [32]},
    "bits": {"temperature": [0.1, 0.2, 0.5], "bits": [32, 8, 4, 2, 1]},
}
BATCH_SIZES = {"losses": 32, "bits": 128}


def sweep_for(table: str, data: Dataset, seed: int, epochs: int) -> lb.Sweep:
    """With the encoder and the budget of sweeps/cifar10_contrastive.py."""
    usual = lb.recipes.Contrastive(
        loss="sogclr",
        temperature=0.2,
        epochs=epochs,
        batch_size=BATCH_SIZES[table],
        hidden=256,
        projection=128,
        lr=0.3,
        views=lb.recipes.Views(min_area=0.3),
        tune_epochs=1,
    )

    def model(p: Any) -> Any:
        outer = 32 if p["bits"] == 32 else 8
        return lb.models.convnet(weight_bits=p["bits"], act_bits=p["bits"], outer_bits=outer)

    def recipe(p: Any) -> lb.recipes.Contrastive:
        if p.get("loss") == RANDOM:
            return replace(usual, epochs=0)
        return replace(usual, **{name: p[name] for name in p if name != "bits"})

    rows, columns = SPACES[table].values()
    return lb.Sweep(
        name=f"contrastive-{table}-{epochs}-epochs-seed-{seed}",
        data=data,
        space=SPACES[table],
        model=model,
        recipe=recipe,
        trials=len(rows) * len(columns),
        objectives=["accuracy"],
        baseline=False,
        seed=seed,
    )


def markdown(table: str, records: pd.DataFrame) -> str:
    """Percent: the mean, and each seed's."""
    (name, rows), (_, widths) = SPACES[table].items()

    def cell(value: Any, bits: int) -> str:
        chosen = (records[f"params_{name}"] == value) & (records["params_bits"] == bits)
        found = records.accuracy[chosen] * 100
        return f"{found.mean(skipna=False):.1f} ({', '.join(f'{each:.1f}' for each in found)})"

    lines = [[name, *("float" if bits == 32 else f"W{bits}A{bits}" for bits in widths)]]
    lines.append(["---"] * len(lines[0]))
    lines += [[str(value), *(cell(value, bits) for bits in widths)] for value in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=SPACES, default=list(SPACES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--workers", type=int, help="as for `lowbit-bench sweep`")
    parser.add_argument("--db", default="contrastive-tables.db")
    args = parser.parse_args()
    data = lb.data.cifar10(prefer_jpeg=True)
    for table in args.tables:
        sweeps = [sweep_for(table, data, seed, args.epochs) for seed in range(args.seeds)]
        for sweep in sweeps:
            lb.run(sweep, db=args.db, workers=args.workers)
        records = pd.concat(lb.results(sweep.stored_name, db=args.db) for sweep in sweeps)
        print(f"\n{data.name}, {args.epochs} epochs at batch {BATCH_SIZES[table]}\n")
        print(markdown(table, records), flush=True)


if __name__ == "__main__":
    main()
