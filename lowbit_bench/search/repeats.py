"""Which settings are due for another seed, so that a lucky one does not win."""

from collections import defaultdict
from statistics import fmean

from lowbit_bench.search.contenders import contenders
from lowbit_bench.search.ledger import Ledger
from lowbit_bench.store.values import Trial


def due(ledger: Ledger, seeds: int) -> list[tuple[Trial, int]]:
    """Each setting on the front that lacks a seed, and that seed.

    The front is judged by mean accuracy, so repeats can move it and make more of them due.
    """
    repeats = defaultdict(list)
    for trial in ledger.candidates:
        if trial.is_repeat:
            repeats[trial.parent].append(trial)
    complete = [trial for trial in ledger.settings if trial.state == "complete"]
    rows = []
    for trial in complete:
        family = [ledger.figures(each) for each in (trial, *repeats[trial.number])]
        accuracies = [row["accuracy"] for row in family if row.get("accuracy") is not None]
        rows.append(family[0] | {"accuracy": fmean(accuracies) if accuracies else None})
    front = contenders(rows, [0.0] * len(rows), ledger.info.objectives, ledger.constraints)
    return [
        (trial, (trial.seed + turn) % 2**31)
        for trial in (complete[position] for position in front)
        for turn in range(1 + len(repeats[trial.number]), seeds)
    ]
