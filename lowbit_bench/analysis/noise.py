"""How far a figure can be trusted. All intervals are at 95%."""

import math

import numpy as np
import pandas as pd

from lowbit_bench.analysis.fronts import numbers

_Z = 1.96
TIME_NOISE = 0.10  # times differ by this much between runs, however tight one run's samples are


def interval(rows: pd.DataFrame, column: str) -> tuple[np.ndarray, np.ndarray] | None:
    """The low and high ends for each row, for the columns that have an interval."""
    if column == "latency_s":
        return numbers(rows, "latency_low_s"), numbers(rows, "latency_high_s")
    if column not in ("accuracy", "trained_accuracy"):
        return None
    # Wilson's interval, which stays sound near 100%.
    share, n = numbers(rows, column), numbers(rows, "val_samples")
    centre = (share + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half = _Z * np.sqrt(share * (1 - share) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
    return centre - half, centre + half


def within_noise(first: pd.Series, second: pd.Series, column: str) -> bool:
    """Whether measuring again could put two records in the other order."""
    a, b = first[column], second[column]
    if column.endswith("accuracy") and pd.notna(n := first["val_samples"]):
        return bool(abs(a - b) <= _Z * math.sqrt((a * (1 - a) + b * (1 - b)) / n))
    if column == "latency_s" and (
        max(first["latency_low_s"], second["latency_low_s"])
        <= min(first["latency_high_s"], second["latency_high_s"])
    ):
        return True
    return bool(abs(a - b) <= (TIME_NOISE * min(a, b) if column.endswith("_s") else 0))
