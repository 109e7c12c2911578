"""Our circuits against Concrete ML's best, on the checkerboard.

    python benchmarks/fhe/compare.py [--rotation 30 --input-bits 5] [--untimed] [--folder DIR]

It compares the published network with what the example sweep finds and, on the upright board, with
the same network as our circuit. Each side takes its fastest rounding setting that loses at most
half a point of validation accuracy. The first run installs Concrete ML (6 GB) in an environment of
its own. Training, simulations and the sweep are kept in the folder, and `--untimed` stops before
the sweep; the published network is timed anew in each run.
"""

import argparse
import itertools
import json
import runpy
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import published

import lowbit_bench as lb
from lowbit_bench import lowering, paths
from lowbit_bench.data.dataset import Dataset, Split
from lowbit_bench.errors import Infeasible
from lowbit_bench.graph import Graph, reference
from lowbit_bench.targets.fhe import FHE, environment

TOLERANCE = 0.005
USUAL = ("approximate", 6)  # as in Zama's own examples; timed too, whatever it loses


class Peer:
    """The published network, trained once, in Concrete ML."""

    def __init__(self, data: Dataset, input_bits: int, folder: Path) -> None:
        self.folder = folder / f"{data.name}-{input_bits}"
        self.folder.mkdir(parents=True, exist_ok=True)
        weights, splits = self.folder / "weights.npz", {"train": data.train, "val": data.val}
        arrays = {f"{name}_{k}": getattr(s, k) for name, s in splits.items() for k in "xy"}
        np.savez(self.folder / "data.npz", **arrays)
        if not weights.exists():
            published.train(arrays, input_bits, weights)
        self.graph = lowering.lower(published.load(input_bits, weights), data)
        python = folder / "concrete-ml" / "bin" / "python"
        if not python.with_name("ready").exists():
            environment.install(python.parents[1], ["concrete-ml==1.9.0"])
            python.with_name("ready").touch()
        script = Path(__file__).absolute().with_name("peer.py")
        self.command = [python, script, "data.npz", "weights.npz", str(input_bits)]

    def ask(self, *words: object) -> dict:
        command = [*self.command, *map(str, words)]
        printed = subprocess.check_output(command, cwd=self.folder, text=True)
        return json.loads(printed.splitlines()[-1])

    def candidates(self) -> dict[tuple[str, int], float]:
        """For each rounding method, the fewest bits that keep the accuracy, and their cost."""
        found = {}
        for method, widths in (("approximate", range(3, 9)), ("exact", range(3, 9)), ("none", [0])):
            for bits in widths if method != "none" or not found else ():
                kept = self.folder / f"{method}-{bits}.json"
                if not kept.exists():
                    kept.write_text(json.dumps(self.ask(method, bits, "simulate")))
                result = json.loads(kept.read_text())
                print(f"  Concrete ML, {method} {bits}: {result}")
                if result.get("accuracy_lost", 1) <= TOLERANCE:
                    found[method, bits] = result["complexity"]
                    break
        return found

    def best(self) -> tuple[float, str]:
        """Times each setting that Concrete's own cost model puts near the cheapest."""
        costs = self.candidates()
        circuits = {cost: setting for setting, cost in costs.items()}  # equal costs, one circuit
        near = [setting for cost, setting in circuits.items() if cost < 1.25 * min(circuits)]
        times = {s: self.ask(*s, "time")["latency_s"] for s in dict.fromkeys([*near, USUAL])}
        print(f"  Concrete ML's times: {times}")
        return min((times[s], f"{s[0]}, {s[1]} bits") for s in near)


def accuracy(scores: np.ndarray, split: Split) -> float:
    return float(np.mean(scores.argmax(1) == split.y))


def our_best(graph: Graph, data: Dataset, sampled_ranges: int | None) -> FHE:
    least, found = accuracy(reference.run(graph, data.val.x), data.val) - TOLERANCE, []
    for bits, approximate in [(None, False), *itertools.product(range(3, 9), (False, True))]:
        target = FHE(rounding_bits=bits, approximate=approximate, sampled_ranges=sampled_ranges)
        target.show(data.val.x)
        try:
            if accuracy(target.scores(graph, data.val.x), data.val) >= least:
                found.append((target.time(graph, data.val.x)[0].samples_s[0], len(found), target))
        except Infeasible:
            continue
    return min(found)[-1]


def compare(
    peer: Peer, data: Dataset, records: pd.DataFrame, slack: float, same_network: bool
) -> None:
    val, test = (accuracy(reference.run(peer.graph, s.x), s) for s in (data.val, data.test))
    theirs, setting = peer.best()
    print(f"{peer.folder.name}: Concrete ML ({setting}) {theirs:.2f} s, clear test {test:.2%}")

    def show(name: str, seconds: float, test: float, detail: object) -> None:
        print(f"  {name}: {seconds:.3f} s, {theirs / seconds:.1f}x, test {test:.2%}, {detail}")

    for name, samples in (("proven", None), ("sampled", 2000)) if same_network else ():
        target = our_best(peer.graph, data, samples)
        _, timing = target.run(peer.graph, data.val.x[:1])
        simulated = accuracy(target.scores(peer.graph, data.test.x), data.test)
        detail = target.options() | {
            k: timing.columns[k] for k in ("lookups", "encrypted_agreement")
        }
        show(f"same network, {name} ranges", float(np.median(timing.samples_s)), simulated, detail)
    encrypted = records[(records.target == "fhe") & ~records.estimated]
    matching = encrypted[encrypted.accuracy >= val - slack]
    if matching.empty:
        print("  the sweep found no model as accurate")
        return
    best = matching.sort_values("latency_s").iloc[0]
    show("the sweep", best.latency_s, best.test_accuracy, f"trial {best.trial}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rotation", type=float, default=0)
    parser.add_argument("--input-bits", type=int, nargs="+", default=[3], help="published: 3")
    parser.add_argument("--untimed", action="store_true")
    parser.add_argument("--folder", type=Path, default=paths.cache_dir("fhe-benchmark"))
    options = parser.parse_args()
    data, folder = lb.data.checkerboard(rotation=options.rotation), options.folder.absolute()
    peers = [Peer(data, bits, folder) for bits in options.input_bits]
    if options.untimed:
        for peer in peers:
            peer.candidates()
        return
    example = runpy.run_path(str(paths.bundled("sweeps") / "checkerboard_fhe.py"))["sweep"]
    start = time.monotonic()
    records = lb.run(replace(example, data=data), name=data.name, db=folder / "sweeps.db")
    print(f"The sweep took {time.monotonic() - start:.0f} s.")
    for peer in peers:
        compare(peer, data, records, 0 if options.rotation else TOLERANCE, not options.rotation)
    FHE().close()


if __name__ == "__main__":
    main()
