"""Linear accuracy on CIFAR-10's validation split: by loss, and by temperature and bit-width.

python -m benchmarks.contrastive_tables [bits] [losses] [--seeds 3]

Both tables vary sweeps/cifar10_contrastive.py. Each cell is a trial, so its accuracy is the
artifact's. The same command again resumes.
"""

import argparse
import runpy
from dataclasses import replace
from typing import Any

import pandas as pd

import lowbit_bench as lb
from lowbit_bench.paths import bundled

RANDOM = "random encoder"
SPACES: dict[str, dict[str, list[Any]]] = {
    "bits": {"temperature": [0.1, 0.2, 0.5], "bits": [32, 8, 4, 2, 1]},
    "losses": {"loss": [RANDOM, "simclr", "sogclr", "isogclr"], "bits": [32]},
}


def sweep_for(table: str, example: lb.Sweep, seed: int) -> lb.Sweep:
    usual = example.recipe({"temperature": 0.2})

    def recipe(p: Any) -> lb.recipes.Contrastive:
        if p.get("loss") == RANDOM:
            return replace(usual, epochs=0)
        return replace(usual, **{name: p[name] for name in p if name != "bits"})

    (name, rows), (_, widths) = SPACES[table].items()
    # Column by column, so that workers pre-train side by side.
    cells = [{name: value, "bits": bits} for bits in widths for value in rows]
    fixed = {"objectives": ["accuracy"], "baseline": False, "space": SPACES[table], "first": cells}
    title = f"contrastive-{table}-seed-{seed}"
    return replace(example, name=title, recipe=recipe, trials=len(cells), seed=seed, **fixed)


def markdown(table: str, records: pd.DataFrame) -> str:
    """Percent: the mean and the standard deviation over the seeds."""
    (name, rows), (_, widths) = SPACES[table].items()

    def cell(value: Any, bits: int) -> str:
        chosen = (records[f"params_{name}"] == value) & (records["params_bits"] == bits)
        found = records.accuracy[chosen] * 100
        return f"{found.mean(skipna=False):.1f} ± {found.std():.1f}"

    lines = [[name, *("float" if bits == 32 else f"W{bits}A{bits}" for bits in widths)]]
    lines.append(["---"] * len(lines[0]))
    lines += [[str(value), *(cell(value, bits) for bits in widths)] for value in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(SPACES), help=", ".join(SPACES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, help="as for `lowbit-bench sweep`")
    parser.add_argument("--db", default="contrastive-tables.db")
    args = parser.parse_args()
    example = runpy.run_path(str(bundled("sweeps") / "cifar10_contrastive.py"))["sweep"]
    for table in args.tables:
        sweeps = [sweep_for(table, example, seed) for seed in range(args.seeds)]
        records = pd.concat(lb.run(sweep, db=args.db, workers=args.workers) for sweep in sweeps)
        print(f"\n{markdown(table, records)}", flush=True)


if __name__ == "__main__":
    main()
