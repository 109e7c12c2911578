"""The store's contents as DataFrames."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

import pandas as pd
from pydantic_core import from_json
from sqlalchemy import Column, Text, cast, column, func, select, table

from lowbit_bench.graph import LayerCost
from lowbit_bench.store.tables import measurements, sweeps, trials
from lowbit_bench.store.values import REPEAT

if TYPE_CHECKING:
    from lowbit_bench.store.reader import Reader

INTERRUPTED = "Interrupted: it runs again when the sweep resumes."
_TIME = "datetime64[us, UTC]"
# Counts that a failed trial lacks are nullable integers; figures that it lacks are NaN.
DTYPES = {
    **{"sweep": "str", "trial": "int64", "parent": "Int64", "state": "str", "reason": "str"},
    **{"dataset": "str", "target": "str", "device": "str", "batch": "Int64", "runtime": "str"},
    **dict.fromkeys(["emulated", "estimated", "provisional", "baseline"], "bool"),
    **dict.fromkeys(["accuracy", "test_accuracy", "trained_accuracy"], "float64"),
    **{"latency_s": "float64", "latency_p90_s": "float64", "size_bytes": "Int64"},
    **{"finished_at": _TIME, "latency_low_s": "float64", "latency_high_s": "float64"},
    **dict.fromkeys(["ram_bytes", "macs", "bit_ops"], "Int64"),
    **{"agreement": "float64", "disagrees": "bool", "val_samples": "Int64", "seed": "int64"},
    "started_at": _TIME,
}
_INFERRED = {"integer": "Int64", "boolean": "boolean", "string": "str"}
_INFERRED |= dict.fromkeys(["floating", "mixed-integer-float", "empty"], "float64")
_JSON = {"params": "params_", "metrics": "", "extras": ""}  # column of the view -> prefix
_VIEW = table("lowbit_records", *map(column, [*DTYPES, *_JSON]))


def records(reader: "Reader", sweep: str | None) -> pd.DataFrame:
    query = select(*(_VIEW.c[n] for n in DTYPES), *(cast(_VIEW.c[n], Text) for n in _JSON))
    goals = select(sweeps.c.name, sweeps.c.objectives)
    if sweep is not None:
        query, goals = query.where(_VIEW.c.sweep == sweep), goals.filter_by(name=sweep)
        reader.sweep(sweep)
    changes = reader.changes()
    with reader.reading() as connection:
        rows = connection.execute(query).cursor.fetchall()
        objectives = {row.name: row.objectives for row in connection.execute(goals)}
    raw = pd.DataFrame(rows, columns=[*DTYPES, *_JSON], dtype=object)
    columns = {name: _typed(raw[name], dtype) for name, dtype in DTYPES.items()}
    for name, prefix in _JSON.items():
        for key, values in _spread(raw[name]).items():
            columns.setdefault(prefix + key, values)
    frame = pd.DataFrame(columns)
    frame = frame.sort_values(["sweep", "trial", "target", "device", "batch"], ignore_index=True)
    _mark_interrupted(frame, reader, changes)
    if "variant" in frame and (frame["variant"] == REPEAT).any():
        frame = frame.join(_over_seeds(frame))
    frame.attrs["objectives"] = objectives
    return frame


def overview(reader: "Reader") -> pd.DataFrame:
    """One row for each sweep, the latest first."""
    settings = (trials.c.sweep_id == sweeps.c.id) & ~trials.c.baseline & trials.c.parent.is_(None)
    ended = settings & (trials.c.state != "running")
    query = select(
        sweeps.c.name.label("sweep"),
        sweeps.c.dataset,
        select(func.count()).where(ended).scalar_subquery().label("finished"),
        *sweeps.c["trials", "targets", "updated_at"],
    )
    with reader.reading() as connection:
        frame = pd.read_sql(query.order_by(sweeps.c.updated_at.desc()), connection)
    return frame.assign(
        targets=frame["targets"].map(", ".join).astype("str"),
        running=frame["sweep"].map(reader.is_running).astype(bool),
        updated_at=_typed(frame["updated_at"], _TIME),
    )


def curves(reader: "Reader", sweep: str, trial: int | None = None) -> pd.DataFrame:
    names = ["epoch", "loss", "accuracy", "seconds"]
    frame = _unnested(reader, sweep, trial, trials.c.curve, names)
    return frame.astype({"epoch": "int64"} | dict.fromkeys(names[1:], "float64"))


def layers(reader: "Reader", sweep: str, trial: int | None = None) -> pd.DataFrame:
    return _unnested(reader, sweep, trial, trials.c.layers, [f.name for f in fields(LayerCost)])


def samples(reader: "Reader", sweep: str, trial: int | None = None) -> pd.DataFrame:
    kept = measurements.c["target", "device", "batch", "emulated", "estimated", "provisional"]
    query = select(trials.c.number.label("trial"), *kept, measurements.c.samples_s).join(trials)
    with reader.reading() as connection:
        query = query.where(reader.which(connection, sweep, trial), measurements.c.latest)
        frame = pd.read_sql(query.order_by(trials.c.number, measurements.c.id), connection)
    frame = frame.rename(columns={"samples_s": "latency_s"}).explode("latency_s")
    frame = frame.dropna(subset="latency_s", ignore_index=True)
    return frame.astype({name: DTYPES[name] for name in frame})


def _unnested(
    reader: "Reader", sweep: str, trial: int | None, nested: Column[Any], names: list[str]
) -> pd.DataFrame:
    """One row for each item of the trials' JSON lists."""
    with reader.reading() as connection:
        query = select(trials.c.number, nested).where(reader.which(connection, sweep, trial))
        rows = [
            [number, *(item[name] for name in names)]
            for number, items in connection.execute(query.order_by(trials.c.number))
            for item in items or []
        ]
    return pd.DataFrame(rows, columns=["trial", *names])


def _typed(values: pd.Series, dtype: str) -> pd.Series:
    if dtype == _TIME:
        values = pd.to_datetime(values, utc=True, format="ISO8601")
    return values.astype(dtype)


def _spread(texts: pd.Series) -> dict[str, pd.Series]:
    """A column of JSON objects as one column for each key, of the type that its values share."""
    objects: list[dict[str, Any]] = from_json(f"[{','.join(texts.fillna('{}'))}]")
    spread = {}
    for key, values in pd.DataFrame(objects, dtype=object).items():
        kind = pd.api.types.infer_dtype(values, skipna=True)
        if kind == "integer" and values.dropna().abs().max() >= 2**63:
            kind = "floating"
        if kind not in _INFERRED:  # lists and dicts could not be grouped or counted
            values = values.map(lambda v: str(v) if isinstance(v, list | dict) else v)
        spread[str(key)] = values.astype(_INFERRED.get(kind, "object"))
    return spread


def _over_seeds(frame: pd.DataFrame) -> pd.DataFrame:
    """For each record of a repeated setting: its mean accuracy, with Student's 95% interval."""
    from scipy.special import stdtrit

    setting = frame["parent"].where(frame["variant"] == REPEAT, frame["trial"])
    places = [frame[name] for name in ("sweep", "target", "device", "batch")]
    alike = frame["accuracy"].groupby([setting, *places])
    seeds, mean, error = (alike.transform(name) for name in ("count", "mean", "sem"))
    half = stdtrit(seeds - 1, 0.975) * error
    low, high = (mean - half).clip(0, 1), (mean + half).clip(0, 1)
    found = {"mean_accuracy": mean, "mean_low_accuracy": low, "mean_high_accuracy": high}
    return pd.DataFrame({"seeds": seeds.astype("Int64"), **found})[seeds > 1]


def _mark_interrupted(frame: pd.DataFrame, reader: "Reader", changes: dict[str, str]) -> None:
    """A driver that was killed could not say that its trials ended."""
    running = frame["state"] == "running"
    for sweep in frame.loc[running, "sweep"].unique():
        # A driver that ended well since we read has left a later change behind.
        if not reader.is_running(sweep) and reader.changes().get(sweep) == changes.get(sweep):
            cut_off = running & (frame["sweep"] == sweep)
            frame.loc[cut_off, ["state", "reason"]] = ["stopped", INTERRUPTED]
