"""Which records can be compared, and which of them no other beats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import moocore
import numpy as np
import pandas as pd

from lowbit_bench.errors import LowbitError
from lowbit_bench.store.goals import DEFAULT_OBJECTIVES, direction

# Records that differ in any of these never share a front.
COMPARABLE = ["sweep", "target", "device", "batch", "emulated", "estimated"]
Objectives = Mapping[str, str] | Sequence[str]


@dataclass(frozen=True, eq=False)
class Group:
    """The timed records of one sweep on one target, device and batch size."""

    sweep: str
    target: str
    device: str
    batch: int
    emulated: bool
    estimated: bool
    rows: pd.DataFrame

    @classmethod
    def around(cls, rows: pd.DataFrame) -> Self:
        sweep, target, device, batch, emulated, estimated = (rows[n].iloc[0] for n in COMPARABLE)
        return cls(sweep, target, device, int(batch), bool(emulated), bool(estimated), rows)

    @property
    def is_real(self) -> bool:
        return not (self.emulated or self.estimated)

    @property
    def label(self) -> str:
        notes = [f"batch {self.batch}"] * (self.batch != 1)
        notes += ["emulated"] * self.emulated + ["estimated"] * self.estimated
        return ", ".join([f"{self.target} on {self.device}", *notes])

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """The swept models that met the sweep's constraints."""
        return self.rows[(self.rows["state"] == "complete") & ~self.rows["baseline"]]


def pareto(frame: pd.DataFrame, objectives: Objectives | None = None) -> pd.DataFrame:
    """The complete rows that no comparable row beats, in their order.

    `objectives` are column names, or names -> "maximize" or "minimize"; by default each sweep's
    own. Rows that tie are all kept. A row that lacks an objective is on no front.
    """
    if objectives is not None:
        require_columns(frame, objectives_of(frame, None, objectives))
    eligible = np.ones(len(frame), bool)
    if "state" in frame:
        eligible = (frame["state"] == "complete").to_numpy(bool, na_value=False)
    kept = np.zeros(len(frame), bool)
    signed: dict[tuple[tuple[str, str], ...], np.ndarray] = {}
    for positions in _partition(frame):
        sweep = frame["sweep"].iloc[positions[0]] if "sweep" in frame else None
        goals = objectives_of(frame, sweep, objectives)
        if (key := tuple(goals.items())) not in signed:
            signed[key] = costs(frame, goals)
        positions = positions[eligible[positions]]
        kept[positions] = unbeaten(signed[key][positions])
    return frame[kept]


def unbeaten(points: np.ndarray) -> np.ndarray:
    """Whether each point is on the front, where less is better."""
    known = ~np.isnan(points).any(axis=1)
    kept = np.zeros(len(points), bool)
    if points.shape[1] == 1:
        kept[known] = points[known, 0] == points[known].min(initial=np.inf)
    elif known.any():
        finite = np.clip(points[known], -1e300, 1e300)  # moocore keeps infinities as sentinels
        kept[known] = moocore.is_nondominated(finite, keep_weakly=True)
    return kept


def costs(frame: pd.DataFrame, objectives: Mapping[str, str]) -> np.ndarray:
    """A column for each objective, signed so that less is better. NaN where it is missing."""
    signs = [1 if way == "minimize" else -1 for way in objectives.values()]
    return np.column_stack([numbers(frame, name) for name in objectives]) * signs


def numbers(frame: pd.DataFrame, column: str) -> np.ndarray:
    if column not in frame:
        return np.full(len(frame), np.nan)
    return frame[column].to_numpy(float, na_value=np.nan)


def objectives_of(
    frame: pd.DataFrame, sweep: str | None, chosen: Objectives | None = None
) -> dict[str, str]:
    """Column -> direction. `lb.results` leaves each sweep's objectives in the frame's `attrs`."""
    stored = frame.attrs.get("objectives", {})
    if chosen is None:
        return dict(stored.get(sweep, DEFAULT_OBJECTIVES))
    if not isinstance(chosen, Mapping):
        own = stored.get(sweep, {})
        names = [chosen] if isinstance(chosen, str) else chosen
        chosen = {name: own.get(name) or direction(name) for name in names}
    if not chosen or not set(chosen.values()) <= {"maximize", "minimize"}:
        raise LowbitError('Give objectives as columns, or as columns -> "maximize" or "minimize".')
    return dict(chosen)


def require_columns(frame: pd.DataFrame, names: Objectives) -> None:
    for name in names:
        if name not in frame or not pd.api.types.is_numeric_dtype(frame[name]):
            known = ", ".join(figure_columns(frame))
            raise LowbitError(f"The records have no figure {name!r}. They have: {known}.")


def figure_columns(frame: pd.DataFrame) -> list[str]:
    """The measured columns that a choice may rest on, which leaves out test figures."""
    other = ("trial", "parent", "batch", "seed", "val_samples", "latency_low_s", "latency_high_s")
    return [
        name
        for name in map(str, frame.select_dtypes("number"))
        if name not in other and not name.startswith(("params_", "test_"))
        if frame[name].notna().any()
    ]


def groups(frame: pd.DataFrame, targets: Sequence[str] = ()) -> list[Group]:
    """The groups that hold a swept model: real times first, then in the order of `targets`."""
    found = []
    for positions in _partition(frame):
        is_timed = pd.notna(frame["device"].iloc[positions[0]])
        if is_timed and not frame["baseline"].iloc[positions].all():
            found.append(Group.around(frame.iloc[positions]))
    order = {name: place for place, name in enumerate(targets)}
    found.sort(
        key=lambda g: (
            g.sweep,
            not g.is_real,
            order.get(g.target, len(order)),
            g.batch,
            -len(g.rows),
        )
    )
    return found


def baselines(frame: pd.DataFrame, group: Group) -> pd.DataFrame:
    """The float model's records on the group's device, under any runtime, the fastest first."""
    rows = frame[frame["baseline"]]
    for name in COMPARABLE:
        if name != "target":
            rows = rows[(rows[name] == getattr(group, name)).fillna(False)]
    return rows.sort_values("latency_s")


def listing(frame: pd.DataFrame, group: Group, limit: int | None = None) -> pd.DataFrame:
    """The group's front, best first by the first objective, and then the baseline.

    Past `limit`, the rows are spread evenly along the front.
    """
    front = pareto(group.rows)
    front = front[~front["baseline"]]
    order = np.lexsort(costs(front, objectives_of(frame, group.sweep)).T[::-1])
    if limit and len(order) > limit:
        order = order[np.linspace(0, len(order) - 1, limit).round().astype(int)]
    return pd.concat([front.iloc[order], baselines(frame, group)])


def reference(frame: pd.DataFrame, group: Group) -> pd.Series | None:
    """What a model is stated against: the baseline under its fastest runtime on the same device.

    Where it was not timed there, only its accuracy carries over.
    """
    if len(timed := baselines(frame, group)):
        own = timed[timed["target"] == group.target]
        row = timed.iloc[0].copy()
        row["size_bytes"] = (own if len(own) else timed)["size_bytes"].iloc[0]
        return row
    others = frame[frame["baseline"]]
    others = others[others["sweep"] == group.sweep]
    if not len(others):
        return None
    accuracy = others["accuracy"].fillna(others["trained_accuracy"]).max()
    return pd.Series({"trial": others["trial"].iloc[0], "accuracy": accuracy}, dtype=object)


def _partition(frame: pd.DataFrame) -> list[np.ndarray]:
    """The positions of each group's rows."""
    keys = [name for name in COMPARABLE if name in frame]
    if not len(frame):
        return []
    if not keys:
        return [np.arange(len(frame))]
    codes = frame.groupby(keys, dropna=False, sort=False).ngroup().to_numpy()
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
