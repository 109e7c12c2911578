"""The write side. Each method is one transaction, and is safe to repeat if it is cut off."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from sqlalchemy import Connection, Row, delete, exists, func, insert, or_, select, update
from sqlalchemy.dialects import postgresql, sqlite

from lowbit_bench.data.dataset import Split
from lowbit_bench.errors import LowbitError
from lowbit_bench.graph import Graph, layer_costs, pack, total_costs
from lowbit_bench.store import engines, locks
from lowbit_bench.store.reader import HAS_ARTIFACT, Reader
from lowbit_bench.store.tables import blobs, files, measurements, runs, sweeps, trials
from lowbit_bench.store.values import FINISHED, Measurement, Outcome, Run, SweepInfo, latency

MAX_SPLITS_BYTES = 256 * 2**20
MAX_FILE_BYTES = 900 * 2**20  # both databases stop near 1 GB for one value
T = TypeVar("T")


class Store(Reader):
    def __init__(self, db: engines.Db = None, create: bool = True) -> None:
        self._locks: list[locks.SweepLock] = []
        path = engines.locate(db)
        if isinstance(path, Path) and os.access(path, os.F_OK) and not engines.is_writable(path):
            raise LowbitError(f"{path} or its folder is read-only. Copy it, or give another --db.")
        super().__init__(db, create)
        if self.path:
            self.patiently(self._choose_journal)

    @contextmanager
    def lock(self, sweep: str) -> Iterator[None]:
        """Makes this process the sweep's only driver, or says that it has one."""
        lock = locks.sweep_lock(self, sweep)
        lock.acquire()
        self._locks.append(lock)
        try:
            yield
        finally:
            self._locks.remove(lock)
            lock.release()

    def start_run(self, sweep: SweepInfo, run: Run) -> int:
        """Creates the sweep or updates what it declares. Returns the run's id."""

        def write(connection: Connection) -> int:
            row = asdict(sweep) | {"updated_at": _now()}
            upsert = _insert(connection, sweeps).values(row)
            upsert = upsert.on_conflict_do_update(index_elements=["name"], set_=row)
            sweep_id = connection.scalar(upsert.returning(sweeps.c.id))
            new = insert(runs).values(sweep_id=sweep_id, started_at=_now(), **asdict(run))
            return connection.execute(new.returning(runs.c.id)).scalar_one()

        return self._write(write)

    def save_splits(self, sweep: str, val: Split, test: Split) -> bool:
        """Keeps the evaluation splits, unless they pass `MAX_SPLITS_BYTES` together."""
        splits = {"val": val, "test": test}
        fits = sum(split.x.nbytes + split.y.nbytes for split in splits.values()) <= MAX_SPLITS_BYTES

        def write(connection: Connection) -> None:
            sweep_id = self._touch(connection, sweep, val_samples=len(val))
            for name, split in splits.items() if fits else ():
                _save(connection, sweep_id, None, name, _tensors({"x": split.x, "y": split.y}))

        self._write(write)
        return fits

    def start_trial(
        self,
        run: int,
        params: Mapping[str, Any],
        *,
        seed: int,
        distributions: Mapping[str, str] | None = None,
        baseline: bool = False,
        parent: int | None = None,
    ) -> int:
        """Records a running trial and returns its number."""
        row: dict[str, Any] = {"run_id": run, "seed": seed, "baseline": baseline, "parent": parent}
        row |= {"state": "running", "started_at": _now(), "params": dict(params)}
        row |= {"distributions": dict(distributions or {})}

        def write(connection: Connection) -> int:
            sweep_id = self._touch_run(connection, run)
            last = connection.execute(
                select(trials.c.number, trials.c.started_at == row["started_at"])
                .where(trials.c.sweep_id == sweep_id)
                .order_by(trials.c.number.desc())
                .limit(1)
            ).first()
            if last and last[1] and tried:  # committed, but the answer was lost
                return last.number
            tried.append(True)
            number = last.number + 1 if last else 0
            connection.execute(insert(trials), row | {"sweep_id": sweep_id, "number": number})
            return number

        tried: list[bool] = []
        return self._write(write)

    def restart_trial(self, run: int, trial: int) -> None:
        """Hands a trial that left no model, or that a crash left running, to this run."""

        def write(connection: Connection) -> None:
            row = update(trials).filter_by(sweep_id=self._touch_run(connection, run), number=trial)
            again = {"run_id": run, "started_at": _now(), "finished_at": None, "reason": None}
            unfinished = row.where(trials.c.state != "complete", ~HAS_ARTIFACT)
            connection.execute(unfinished.values(state="running", **again))

        self._write(write)

    def finish_trial(self, sweep: str, trial: int, outcome: Outcome) -> bool:
        """Stores all of the outcome or none. False if the trial had already finished."""
        parts = [(each, _trial_row(each), _files(each)) for each in (outcome, *outcome.children)]

        def write(connection: Connection) -> bool:
            sweep_id = self._touch(connection, sweep)
            own = select(trials).filter_by(id=self._trial_id(connection, sweep, trial))
            parent = connection.execute(own).one()
            if parent.state != "running":
                return False
            for position, (each, row, contents) in enumerate(parts):
                number = _add_child(connection, parent) if position else trial
                trial_id = self._trial_id(connection, sweep, number)
                connection.execute(update(trials).filter_by(id=trial_id), row)
                for name, content in contents.items():
                    _save(connection, sweep_id, number, name, content)
                _measure(connection, trial_id, each.measurements)
            return True

        return self._write(write)

    def add_measurements(self, sweep: str, trial: int, new: Sequence[Measurement]) -> None:
        """Earlier measurements stay in the table; the latest is the record."""

        def write(connection: Connection) -> None:
            self._touch(connection, sweep)
            _measure(connection, self._trial_id(connection, sweep, trial), new)

        self._write(write)

    def set_state(self, sweep: str, trial: int, state: str, reason: str | None = None) -> None:
        """Judges a finished trial again, as when a new timing moves it across a constraint."""

        def write(connection: Connection) -> None:
            self._touch(connection, sweep)
            row = update(trials).filter_by(id=self._trial_id(connection, sweep, trial))
            connection.execute(row, _state(state, reason))

        self._write(write)

    def remove(self, sweep: str) -> None:
        """Deletes a sweep, and the blobs that no other sweep uses."""

        def write(connection: Connection) -> None:
            sweep_id = self._touch(connection, sweep)
            own = select(trials.c.id).filter_by(sweep_id=sweep_id)
            connection.execute(delete(measurements).where(measurements.c.trial_id.in_(own)))
            _drop(connection, sweep_id=sweep_id)
            connection.execute(delete(trials).filter_by(sweep_id=sweep_id))
            connection.execute(delete(runs).filter_by(sweep_id=sweep_id))
            connection.execute(delete(sweeps).filter_by(id=sweep_id))

        with self.lock(sweep):
            self._write(write)

    def _choose_journal(self) -> None:
        """WAL lets readers and the writer work at once, but is unsafe on a network file system."""
        mode = "WAL" if self.path and engines.is_local(self.path) else "DELETE"
        with self.explained(), self.engine.connect() as connection:
            connection.exec_driver_sql(f"PRAGMA journal_mode = {mode}")

    def _write(self, write: Callable[[Connection], T]) -> T:
        def attempt() -> T:
            for lock in self._locks:
                lock.renew()
            with self.writing() as connection:
                return write(connection)

        return self.patiently(attempt)

    def _touch(self, connection: Connection, sweep: str, **values: Any) -> int:
        """Marks the sweep as changed, which also queues its writers. Returns its id."""
        sweep_id = self._sweep_id(connection, sweep)
        connection.execute(update(sweeps).filter_by(id=sweep_id), {"updated_at": _now(), **values})
        return sweep_id

    def _touch_run(self, connection: Connection, run: int) -> int:
        sweep = connection.scalar(select(sweeps.c.name).join(runs).where(runs.c.id == run))
        if sweep is None:
            raise LowbitError(f"This sweep has been removed from {self.label}.")
        return self._touch(connection, sweep)


def _now() -> datetime:
    return datetime.now(UTC)


def _insert(connection: Connection, table: Any) -> sqlite.Insert | postgresql.Insert:
    return (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)


def _text(text: str | None) -> str | None:
    """An error's text can hold NULs and lone surrogates, which the databases refuse."""
    return text and text.replace("\0", "\\0").encode(errors="backslashreplace").decode()


def _number(value: Any) -> float | None:
    return None if value is None or np.isnan(value) else float(value)


def _state(state: str, reason: str | None) -> dict[str, Any]:
    if state not in FINISHED:
        raise ValueError(f"A finished trial's state is one of {FINISHED}, not {state!r}.")
    return {"state": state, "reason": _text(reason)}


def _add_child(connection: Connection, parent: Row[Any]) -> int:
    last = select(func.max(trials.c.number)).filter_by(sweep_id=parent.sweep_id)
    shared = ("sweep_id", "run_id", "seed", "baseline", "state", "started_at", "params")
    row = {name: getattr(parent, name) for name in (*shared, "distributions")}
    row |= {"parent": parent.number, "number": connection.execute(last).scalar_one() + 1}
    connection.execute(insert(trials), row)
    return row["number"]


def _trial_row(outcome: Outcome) -> dict[str, Any]:
    layers = layer_costs(outcome.artifact) if isinstance(outcome.artifact, Graph) else []
    totals = total_costs(layers)
    return _state(outcome.state, outcome.reason) | {
        "finished_at": _now(),
        "trained_accuracy": _number(outcome.trained_accuracy),
        "macs": totals.get("macs"),
        "bit_ops": totals.get("bit_ops"),
        "hardware": outcome.hardware,
        "notes": outcome.notes,
        "layers": layers,
        "curve": outcome.curve,
    }


def _files(outcome: Outcome) -> dict[str, bytes]:
    contents = dict(outcome.files)
    if isinstance(outcome.artifact, Graph):
        contents["graph"] = pack(outcome.artifact)
    elif outcome.artifact:
        contents["onnx"] = outcome.artifact.data
    if outcome.weights:
        contents["weights"] = outcome.weights
    if outcome.arrays:
        contents["arrays"] = _tensors(outcome.arrays)
    return contents


def _tensors(arrays: Mapping[str, np.ndarray]) -> bytes:
    return safetensors.numpy.save({k: np.asarray(v, order="C") for k, v in arrays.items()})


def _save(
    connection: Connection, sweep_id: int, trial: int | None, name: str, content: bytes
) -> None:
    if len(content) > MAX_FILE_BYTES:
        raise LowbitError(
            f"Cannot store {name!r}: it takes {len(content) >> 20} MiB, "
            f"and the limit is {MAX_FILE_BYTES >> 20} MiB."
        )
    key = {"sweep_id": sweep_id, "trial": trial, "name": name}
    sha256 = hashlib.sha256(content).hexdigest()
    stored = connection.scalar(select(files.c.sha256).filter_by(**key))
    if stored == sha256:
        return
    if stored:
        _drop(connection, **key)
    if not connection.scalar(select(func.count()).select_from(blobs).filter_by(sha256=sha256)):
        new = _insert(connection, blobs).on_conflict_do_nothing()
        connection.execute(new, {"sha256": sha256, "content": content})
    connection.execute(insert(files), key | {"sha256": sha256})


def _drop(connection: Connection, **key: Any) -> None:
    """Deletes files, and those of their blobs that no other file names."""
    freed = set(connection.scalars(delete(files).filter_by(**key).returning(files.c.sha256)))
    unused = delete(blobs).where(~exists().where(files.c.sha256 == blobs.c.sha256))
    for sha256 in sorted(freed):
        connection.execute(unused.where(blobs.c.sha256 == sha256))


def _measure(connection: Connection, trial_id: int, new: Sequence[Measurement]) -> None:
    for measurement in new:
        row = measurement_row(measurement)
        same = (measurements.c.device == row["device"]) & (measurements.c.batch == row["batch"])
        earlier = update(measurements).filter_by(trial_id=trial_id, target=measurement.target)
        earlier = earlier.where(or_(same, measurements.c.device.is_(None)))
        connection.execute(earlier, {"latest": False})
        connection.execute(insert(measurements), row | {"trial_id": trial_id})


def measurement_row(measurement: Measurement) -> dict[str, Any]:
    timing = measurement.timing
    extras = dict(timing.columns) if timing else {}
    ram_bytes = extras.pop("ram_bytes", None)
    return {
        "latest": True,
        "measured_at": _now(),
        "target": measurement.target,
        "reason": _text(measurement.reason),
        "provisional": bool(measurement.provisional),
        "disagrees": bool(measurement.disagrees),
        "accuracy": _number(measurement.accuracy),
        "test_accuracy": _number(measurement.test_accuracy),
        "agreement": _number(measurement.agreement),
        "metrics": measurement.metrics,
        "device": timing and timing.device,
        "batch": timing and int(timing.batch),
        "runtime": timing and timing.runtime,
        "emulated": bool(timing and timing.emulated),
        "estimated": bool(timing and timing.estimated),
        "size_bytes": timing and int(timing.size_bytes),
        "ram_bytes": None if ram_bytes is None else int(ram_bytes),
        "extras": extras,
        "details": timing.details if timing else {},
        "samples_s": timing.samples_s if timing else [],
        **latency(timing.samples_s if timing else []),
    }
