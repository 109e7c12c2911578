"""Which model to ship. The choice rests on validation figures; test figures are only reported."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lowbit_bench import units
from lowbit_bench.analysis import fronts, wording
from lowbit_bench.analysis.fronts import Group
from lowbit_bench.analysis.noise import TIME_NOISE, within_noise
from lowbit_bench.analysis.queries import name_of
from lowbit_bench.errors import LowbitError
from lowbit_bench.store import Reader
from lowbit_bench.store.engines import Db
from lowbit_bench.store.goals import Constraint

if TYPE_CHECKING:
    from lowbit_bench.sweep import Sweep

Quantity = str | float | None
_MISSES = 3


class NothingFits(LowbitError):
    """`nearest` holds the nearest misses, with what each one breaks in its `miss` column."""

    def __init__(self, summary: str, nearest: pd.DataFrame) -> None:
        misses = [f"  Trial {row.trial}: {row.miss}" for row in nearest.itertuples()]
        super().__init__("\n".join([summary + " Nearest:" * bool(misses), *misses]))
        self.summary, self.nearest = summary, nearest


@dataclass(frozen=True, repr=False, eq=False)
class Choice:
    record: pd.Series  # its row of `lb.results`
    by: str  # the column that decided
    why: str
    baseline: pd.Series | None
    runner_up: pd.Series | None
    within_noise: bool  # the runner-up could win if both were measured again
    notes: list[str]

    @property
    def trial(self) -> int:
        return int(self.record["trial"])

    @property
    def against_baseline(self) -> str | None:
        """Such as "31x smaller, 40x faster, 0.4 points lower"."""
        if self.baseline is None or self.record["baseline"]:
            return None
        return ", ".join(wording.differences(self.record, self.baseline).values()) or None

    @property
    def columns(self) -> list[str]:
        """The figures worth showing."""
        names = [self.by, f"test_{self.by}"]
        names = ["accuracy", "test_accuracy", "latency_s", "size_bytes", "ram_bytes", *names]
        names += ["mean_accuracy", "seeds"]
        return [name for name in dict.fromkeys(names) if pd.notna(self.record.get(name))]

    def __getitem__(self, column: str) -> Any:
        return self.record[column]

    def __repr__(self) -> str:
        facts = {wording.title(c): units.show(c, self.record[c]) for c in self.columns}
        facts["Parameters"] = wording.setting(self.record)
        facts["Against float"] = self.against_baseline or ""
        width = max(map(len, facts))
        lines = [f"  {name:{width}}  {value}" for name, value in facts.items() if value]
        return "\n".join([f"Trial {self.trial}: {self.why}", *lines, *self.notes])


def best(
    sweep: "str | Sweep",
    *,
    max_latency: Quantity = None,
    max_size: Quantity = None,
    max_ram: Quantity = None,
    min_accuracy: Quantity = None,
    by: str | None = None,
    target: str | None = None,
    device: str | None = None,
    batch: int | None = None,
    db: Db = None,
) -> Choice:
    """The best model within a budget, given as in "50us", "20kB" and "97%", or as plain numbers.

    It is best by `by`, or else by the first of the sweep's objectives that the budget leaves
    free. Raises NothingFits, which names the nearest misses.
    """
    limits = budget(max_latency, max_size, max_ram, min_accuracy)
    with Reader(db) as store:
        frame, info = store.results(name_of(sweep)), store.sweep(name_of(sweep))
    groups = fronts.groups(frame, info.targets)
    if not groups:
        raise LowbitError(f"The sweep {info.name!r} has no measured model yet.")
    for group in groups:
        is_there = target in (None, group.target) and (device or "") in group.device
        if is_there and batch in (None, group.batch):
            return choose(frame, group, limits, by)
    known = "; ".join(group.label for group in groups)
    raise LowbitError(f"{info.name!r} was not measured there. It was on: {known}.")


def budget(
    latency: Quantity, size: Quantity, ram: Quantity, accuracy: Quantity
) -> list[Constraint]:
    given = {"latency_s": latency, "size_bytes": size, "ram_bytes": ram, "accuracy": accuracy}
    return [
        Constraint(name, ">=" if name == "accuracy" else "<=", units.parse(name, value))
        for name, value in given.items()
        if value is not None
    ]


def choose(
    frame: pd.DataFrame, group: Group, limits: Sequence[Constraint], by: str | None = None
) -> Choice:
    """The best of a group's swept models. The baseline is chosen only if none of them fits."""
    order = _order(frame, group, limits, by)
    by = next(iter(order))
    candidates = group.candidates
    floats = group.rows[group.rows["baseline"]]
    fitting, fitting_floats = (_ranked(rows, limits, order) for rows in (candidates, floats))
    within = f" with {' and '.join(map(_limit, limits))}" if limits else ""
    if not len(fitting) and not len(fitting_floats):
        summary = f"No model{within} on {group.label}."
        raise NothingFits(summary, _nearest(candidates, limits))
    record = (fitting if len(fitting) else fitting_floats).iloc[0]
    runner_up = fitting.iloc[1] if len(fitting) > 1 else None
    close = runner_up is not None and within_noise(record, runner_up, by)

    notes = _cautions(record, limits)
    if close and runner_up is not None:
        figures = ", ".join(units.show(name, runner_up[name]) for name in order if name in frame)
        notes.insert(0, f"The runner-up, trial {runner_up['trial']}, is within noise: {figures}.")
    if len(fitting_floats) and limits and not record["baseline"]:
        notes.append("The float baseline also fits this budget.")
    word = "highest" if order[by] == "maximize" else "lowest"
    why = f"the {word} {_lower(wording.title(by))}{within}, on {group.label}."
    if record["baseline"]:
        why = f"the float baseline, as no swept model fits{within}, on {group.label}."
    return Choice(record, by, why, fronts.reference(frame, group), runner_up, close, notes)


def _order(
    frame: pd.DataFrame, group: Group, limits: Sequence[Constraint], by: str | None
) -> dict[str, str]:
    """The deciding column, and then those that break ties."""
    objectives = fronts.objectives_of(frame, group.sweep)
    if by is None:
        bounded = {limit.name for limit in limits}
        bounded |= {"latency_s"} if group.emulated else set()  # an emulator's speed decides nothing
        by = next((name for name in objectives if name not in bounded), next(iter(objectives)))
    elif by.startswith("test_"):
        raise LowbitError(f"{by} cannot decide: test figures are only reported.")
    else:
        fronts.require_columns(frame, [by])
    return fronts.objectives_of(frame, group.sweep, [by]) | objectives


def _ranked(
    rows: pd.DataFrame, limits: Sequence[Constraint], order: dict[str, str]
) -> pd.DataFrame:
    """The two best rows within the limits."""
    points = fronts.costs(rows, order)
    if "mean_accuracy" in rows:  # a repeated setting ranks by its mean, and its seeds by their own
        steady = rows.assign(accuracy=rows["mean_accuracy"].fillna(rows["accuracy"]))
        points = np.hstack([fronts.costs(steady, order)[:, :1], points])
    fits = ~np.isnan(points[:, 0])
    for limit in limits:
        fits &= limit.holds(fronts.numbers(rows, limit.name))
    return rows.iloc[np.flatnonzero(fits)[np.lexsort(points[fits].T[::-1])[:2]]]


def _nearest(rows: pd.DataFrame, limits: Sequence[Constraint]) -> pd.DataFrame:
    """The rows that overshoot by the smallest factors. Accuracy counts by its error rate."""
    distance = np.zeros(len(rows))
    for limit in limits:
        values, bound = fronts.numbers(rows, limit.name), limit.bound
        if units.is_share(limit.name):
            values, bound = 1 - values, 1 - bound
        distance += np.nan_to_num(np.log(np.maximum(1, values / max(bound, 1e-12))), nan=1e3)
    nearest = rows.iloc[np.argsort(distance, kind="stable")[: _MISSES if limits else 0]]
    return nearest.assign(miss=[_broken(row, limits) for _, row in nearest.iterrows()])


def _broken(record: pd.Series, limits: Sequence[Constraint]) -> str:
    broken = []
    for limit in limits:
        name, value = _lower(wording.title(limit.name)), record[limit.name]
        if pd.isna(value):
            broken.append(f"{name} was not measured")
        elif not limit.holds(value):
            gap = units.show(limit.name, abs(value - limit.bound)).replace("%", " points")
            side = "over" if value > limit.bound else "under"
            broken.append(f"{name} is {units.show(limit.name, value)}, {gap} {side}")
    return "; ".join(broken)


def _cautions(record: pd.Series, limits: Sequence[Constraint]) -> list[str]:
    notes = wording.cautions(record)
    for limit in limits:
        if limit.name == "latency_s" and not limit.holds(record[limit.name] * (1 + TIME_NOISE)):
            notes.append("Its latency is within noise of the budget.")
    return notes


def _limit(limit: Constraint) -> str:
    side = "at least" if ">" in limit.comparison else "at most"
    return f"{_lower(wording.title(limit.name))} {side} {units.show(limit.name, limit.bound)}"


def _lower(title: str) -> str:
    return title.lower() if title[1:].islower() else title
