"""Trials, targets and sweeps side by side, as tables of text."""

from collections.abc import Sequence

import pandas as pd

from lowbit_bench import units
from lowbit_bench.analysis import fronts, wording
from lowbit_bench.analysis.fronts import Group

_FIGURES = ["accuracy", "test_accuracy", "latency_s", "size_bytes"]


def trials(rows: pd.DataFrame) -> pd.DataFrame:
    """A column for each record."""
    columns = [*_FIGURES, *fronts.figure_columns(rows)]
    names = [f"Trial {row.trial}" + " (float)" * row.baseline for row in rows.itertuples()]
    return wording.table(rows, columns).drop(columns="Trial").set_axis(names).T


def targets(frame: pd.DataFrame, groups: Sequence[Group]) -> pd.DataFrame:
    """For each model on any of the groups' fronts, its latency in every group."""
    best = pd.concat([fronts.listing(frame, group) for group in groups]).drop_duplicates("trial")
    best = best.sort_values("accuracy", ascending=False)
    cells = {
        "Trial": [f"{row.trial}" + " (float)" * row.baseline for row in best.itertuples()],
        "Accuracy": [units.show("accuracy", value) for value in best["accuracy"]],
    }
    for group in groups:
        times = group.rows.set_index("trial")["latency_s"].reindex(best["trial"])
        cells[group.label] = [units.show("latency_s", value) for value in times]
    return pd.DataFrame(cells)


def sweeps(frame: pd.DataFrame, groups: Sequence[Group]) -> pd.DataFrame:
    """A row for each group, with the first model of its front."""
    rows = []
    for group in groups:
        front = fronts.listing(frame, group)
        front = front[~front["baseline"]]
        row = {"Sweep": group.sweep, "Data": group.rows["dataset"].iloc[0], "Target": group.label}
        row |= {"Models": str(len(group.candidates)), "On the front": str(len(front))}
        for name in ["trial", *_FIGURES]:
            row[wording.title(name)] = units.show(name, next(iter(front[name]), None))
        rows.append(row)
    return pd.DataFrame(rows)


def joined(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Several sweeps' records in one frame that remembers the objectives of each."""
    frame = pd.concat(frames, ignore_index=True)
    frame.attrs["objectives"] = {k: v for f in frames for k, v in f.attrs["objectives"].items()}
    return frame
