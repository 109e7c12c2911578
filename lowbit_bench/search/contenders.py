"""Which models are so near the front, or a constraint, that their true time decides."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lowbit_bench.analysis.fronts import unbeaten
from lowbit_bench.store.goals import Constraint

Row = Mapping[str, Any]


def contenders(
    rows: Sequence[Row],
    noise: Sequence[float],
    objectives: Mapping[str, str],
    constraints: Sequence[Constraint],
) -> list[int]:
    """The positions of rows that could be on the front, or on either side of a constraint, if
    each one's times were off by its `noise`. The rows must be comparable."""
    if not rows:
        return []
    fast = [_scaled(row, 1 / (1 + share)) for row, share in zip(rows, noise, strict=True)]
    slow = [_scaled(row, 1 + share) for row, share in zip(rows, noise, strict=True)]
    holds = np.array(
        [[[_holds(c, row) for c in constraints] for row in side] for side in (fast, slow)], bool
    )
    possible, certain = (holds[0] | holds[1]).all(axis=1), holds.all(axis=(0, 2))
    costs, hopes = _costs(rows, objectives), _costs(fast, objectives)
    measured = np.isfinite(costs).all(axis=1)
    safe = costs[certain & measured]
    front = np.unique(safe[unbeaten(safe)], axis=0)
    beaten = np.array([((front <= h).all(1) & (front < h).any(1)).any() for h in hopes])
    return np.flatnonzero(possible & measured & (~certain | ~beaten)).tolist()


def _scaled(row: Row, factor: float) -> Row:
    return {
        name: value * factor if name.startswith("latency_") and value is not None else value
        for name, value in row.items()
    }


def _holds(constraint: Constraint, row: Row) -> bool:
    return row.get(constraint.name) is not None and bool(constraint.holds(row[constraint.name]))


def _costs(rows: Sequence[Row], objectives: Mapping[str, str]) -> np.ndarray:
    signs = [1 if way == "minimize" else -1 for way in objectives.values()]
    values = [[math.nan if row.get(n) is None else row[n] for n in objectives] for row in rows]
    return np.array(values, float) * signs
