"""What a whole sweep shows: which parameters matter, and whether the search still gains."""

from collections.abc import Iterable, Mapping

import moocore
import numpy as np
import pandas as pd

from lowbit_bench import units
from lowbit_bench.analysis import fronts, wording

MIN_TRIALS = 8  # fewer say nothing about importance
_MAX_TRIALS = 2000
_CHECKPOINTS = 200
_LEAST_ERROR = 1e-4


def is_logarithmic(column: str, values: np.ndarray) -> bool:
    """Whether the column is best read by factors: a positive cost, or a share by its error."""
    is_cost = column.endswith(("_s", "_bytes", "macs", "bit_ops", "lookups"))
    return units.is_share(column) or (is_cost and not (values <= 0).any())


def to_log(column: str, values: np.ndarray) -> np.ndarray:
    """Rises with the value. 90%, 99% and 99.9% lie equally far apart."""
    if units.is_share(column):
        return -np.log10(np.maximum(1 - values, _LEAST_ERROR))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log10(values)


def on_its_scale(column: str, values: np.ndarray) -> np.ndarray:
    return to_log(column, values) if is_logarithmic(column, values) else values


def scaled(rows: pd.DataFrame, column: str) -> np.ndarray:
    return on_its_scale(column, fronts.numbers(rows, column))


def varied_params(rows: pd.DataFrame) -> list[str]:
    return [name for name in wording.param_columns(rows) if rows[name].nunique(dropna=False) > 1]


def levels(values: pd.Series) -> tuple[np.ndarray, list[object]]:
    """Each value's rank among the distinct ones, and those in order. Missing ones come first."""
    if values.dtype == object:
        values = values.map(str, na_action="ignore")
    codes, distinct = pd.factorize(values, sort=True)
    missing = bool((codes < 0).any())
    return codes + missing, [*[None] * missing, *distinct.tolist()]


def importances(rows: pd.DataFrame, columns: Iterable[str]) -> dict[str, pd.Series]:
    """`importance` for those columns of which the trials say anything."""
    return {name: shares for name in columns if len(shares := importance(rows, name))}


def importance(rows: pd.DataFrame, column: str) -> pd.Series:
    """Each parameter's share in explaining `column`: permutation importance in a random forest."""
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.inspection import permutation_importance

    rows = rows[np.isfinite(scaled(rows, column))]
    rows = rows.sample(min(len(rows), _MAX_TRIALS), random_state=0)
    names = varied_params(rows)
    if len(rows) < MIN_TRIALS or not names or rows[column].nunique() < 2:
        return pd.Series(dtype=float)
    x, y = np.column_stack([levels(rows[name])[0] for name in names]), scaled(rows, column)
    y = (y - y.mean()) / y.std()
    forest = RandomForestRegressor(24, max_depth=8, random_state=0).fit(x, y)
    losses = permutation_importance(forest, x, y, n_repeats=3, random_state=0).importances_mean
    losses = np.maximum(losses, 0)
    return pd.Series(losses / (losses.sum() or 1), index=names)


def best_by_pair(rows: pd.DataFrame, across: str, up: str, column: str, way: str) -> pd.DataFrame:
    """The best value of `column` for each pair of two parameters' values; NaN if never tried."""
    (x, xs), (y, ys) = levels(rows[across]), levels(rows[up])
    best = pd.Series(fronts.numbers(rows, column)).groupby([y, x]).agg(way[:3]).unstack()
    best.index = pd.Index([units.show(up, value) for value in ys])
    best.columns = pd.Index([units.show(across, value) for value in xs])
    return best


def hypervolume(rows: pd.DataFrame, objectives: Mapping[str, str]) -> pd.DataFrame:
    """The share of the objectives' box that the front covered, as trials finished.

    The box spans these rows on log axes, with a tenth to spare on the bad side. Time leaves out
    the pauses between runs.
    """
    rows = rows.sort_values("finished_at")
    logs = pd.DataFrame({name: scaled(rows, name) for name in objectives})
    points = fronts.costs(logs, objectives)
    known = np.isfinite(points).all(axis=1)
    points, seconds = points[known], _busy_seconds(rows)[known]
    if not len(points):
        return pd.DataFrame(columns=["trials", "seconds", "hypervolume"])
    spans = np.ptp(points, axis=0)
    points = (points - points.min(axis=0)) / np.where(spans > 0, spans, 1) / 1.1
    found, front, done = [], points[:0], 0
    for count in np.unique(np.linspace(1, len(points), _CHECKPOINTS).astype(int)):
        front = np.concatenate([front, points[done:count]])
        front, done = front[fronts.unbeaten(front)], count
        volume = 1 - front.min() if len(objectives) == 1 else moocore.hypervolume(front, ref=1)
        found.append((count, seconds[count - 1], volume))
    return pd.DataFrame(found, columns=["trials", "seconds", "hypervolume"])


def _busy_seconds(rows: pd.DataFrame) -> np.ndarray:
    """For rows in the order of finishing, how long any of them had been running by then."""
    origin = rows["started_at"].min()
    starts, ends = (
        (rows[name] - origin).dt.total_seconds().to_numpy()
        for name in ("started_at", "finished_at")
    )
    earliest_open = np.minimum.accumulate(starts[::-1])[::-1]
    return np.cumsum(ends - np.maximum(earliest_open, np.append(0, ends[:-1])))


def states(frame: pd.DataFrame, target: str | None) -> pd.DataFrame:
    """One row for each swept trial: its record on `target` if it has one."""
    swept = frame[~frame["baseline"]]
    elsewhere = (swept["target"] != target).to_numpy()
    return swept.iloc[np.argsort(elsewhere, kind="stable")].drop_duplicates("trial")


def reasons(frame: pd.DataFrame) -> pd.DataFrame:
    """Trials that did not complete, grouped by reasons that differ only in their numbers."""
    rows = frame[~frame["state"].isin(["complete", "running"])]
    rows = rows.assign(reason=rows["reason"].fillna("No reason was recorded."))
    rows = rows.drop_duplicates(["trial", "reason"])
    kinds = rows["reason"].str.replace(
        r"\d+(\.\d+)?(e[-+]?\d+)?( ?([nµm]?s|[kMG]?B)\b)?", "#", regex=True
    )
    grouped = rows.groupby([rows["state"], kinds.rename("kind")]).agg(
        count=("trial", "size"), reason=("reason", "first"), trials=("trial", list)
    )
    grouped = grouped.sort_values("count", ascending=False, kind="stable")
    return grouped.reset_index().drop(columns="kind")
