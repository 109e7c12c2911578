"""The read side. Opening a database to read it never creates one."""

import hashlib
from collections import defaultdict
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy
from sqlalchemy import ColumnElement, Connection, Row, Table, exists, select

from lowbit_bench.errors import LowbitError
from lowbit_bench.graph import unpack
from lowbit_bench.graph.onnx_model import Artifact, OnnxModel
from lowbit_bench.records import Epoch, Timing
from lowbit_bench.store import engines, locks
from lowbit_bench.store.database import Database
from lowbit_bench.store.tables import blobs, files, measurements, runs, sweeps, trials
from lowbit_bench.store.values import Measurement, Run, SweepInfo, Trial

if TYPE_CHECKING:
    import pandas as pd

    from lowbit_bench.data import Split

HAS_ARTIFACT = exists().where(
    files.c.sweep_id == trials.c.sweep_id,
    files.c.trial == trials.c.number,
    files.c.name.in_(["graph", "onnx"]),
)


class Reader(Database):
    def __init__(self, db: engines.Db = None, create: bool = False) -> None:
        super().__init__(db, create)

    def changes(self) -> dict[str, str]:
        """When each sweep was last written to, the latest first."""
        query = select(sweeps.c.name, sweeps.c.updated_at).order_by(sweeps.c.updated_at.desc())
        with self.reading() as connection:
            return {name: str(updated_at) for name, updated_at in connection.execute(query)}

    def find_sweep(self, sweep: str) -> SweepInfo | None:
        query = select(*_columns(sweeps, SweepInfo)).filter_by(name=sweep)
        with self.reading() as connection:
            row = connection.execute(query).first()
        return SweepInfo(*row) if row else None

    def sweep(self, sweep: str) -> SweepInfo:
        query = select(*_columns(sweeps, SweepInfo))
        with self.reading() as connection:
            found = query.filter_by(id=self._sweep_id(connection, sweep))
            return SweepInfo(*connection.execute(found).one())

    def is_running(self, sweep: str) -> bool:
        """Whether a driver holds the sweep now."""
        return locks.sweep_lock(self, sweep).is_taken()

    def results(self, sweep: str | None = None) -> "pd.DataFrame":
        """The flat records of one sweep or of all; see `lb.results`."""
        from lowbit_bench.store import frames

        return frames.records(self, sweep)

    def trials(self, sweep: str) -> list[Trial]:
        with self.reading() as connection:
            return _trials(connection, self.which(connection, sweep))

    def trial(self, sweep: str, trial: int) -> Trial:
        with self.reading() as connection:
            return _trials(connection, self.which(connection, sweep, trial))[0]

    def children(self, sweep: str, trial: int) -> list[Trial]:
        with self.reading() as connection:
            return _trials(connection, self.which(connection, sweep) & (trials.c.parent == trial))

    def run(self, sweep: str, trial: int) -> Run:
        """The run that trained a trial."""
        query = select(*_columns(runs, Run)).join(trials)
        with self.reading() as connection:
            found = query.where(self.which(connection, sweep, trial))
            return Run(*connection.execute(found).one())

    def curve(self, sweep: str, trial: int) -> list[Epoch]:
        with self.reading() as connection:
            query = select(trials.c.curve).filter_by(id=self._trial_id(connection, sweep, trial))
            return [Epoch(**point) for point in connection.scalar(query) or []]

    def artifact(self, sweep: str, trial: int) -> Artifact:
        if packed := self.file(sweep, trial, "graph"):
            return unpack(packed)
        if onnx := self.file(sweep, trial, "onnx"):
            return OnnxModel(onnx)
        found = self.trial(sweep, trial)
        why = f"{found.state}: {found.reason}" if found.reason else found.state
        raise LowbitError(f"Trial {trial} of {sweep!r} has no model ({why}).")

    def arrays(self, sweep: str, trial: int) -> dict[str, np.ndarray]:
        content = self.file(sweep, trial, "arrays")
        return safetensors.numpy.load(content) if content else {}

    def splits(self, sweep: str) -> "tuple[Split, Split] | None":
        """The validation and test splits, or None if they were too large to keep."""
        from lowbit_bench.data import Split  # with all the loaders, which most readers never need

        val, test = self.file(sweep, None, "val"), self.file(sweep, None, "test")
        if not val or not test:
            return None
        return Split(**safetensors.numpy.load(val)), Split(**safetensors.numpy.load(test))

    def file(self, sweep: str, trial: int | None, name: str) -> bytes | None:
        with self.reading() as connection:
            if trial is not None:
                self._trial_id(connection, sweep, trial)
            found = connection.execute(
                select(blobs)
                .join(files)
                .filter_by(sweep_id=self._sweep_id(connection, sweep), name=name)
                .filter_by(trial=None if trial is None else int(trial))
            ).first()
        if found and hashlib.sha256(found.content).hexdigest() != found.sha256:
            raise LowbitError(f"The stored {name} of {sweep!r} in {self.label} is damaged.")
        return found.content if found else None

    def which(
        self, connection: Connection, sweep: str, trial: int | None = None
    ) -> ColumnElement[bool]:
        """The condition for a sweep's trials, or for one of them. Refuses what does not exist."""
        if trial is None:
            return trials.c.sweep_id == self._sweep_id(connection, sweep)
        return trials.c.id == self._trial_id(connection, sweep, trial)

    def _sweep_id(self, connection: Connection, sweep: str) -> int:
        sweep_id = connection.scalar(select(sweeps.c.id).filter_by(name=sweep))
        if sweep_id is None:
            names = connection.scalars(select(sweeps.c.name).order_by(sweeps.c.name)).all()
            known = ", ".join(map(repr, names)) or "none"
            raise LowbitError(f"There is no sweep {sweep!r} in {self.label}. It holds: {known}.")
        return sweep_id

    def _trial_id(self, connection: Connection, sweep: str, trial: int) -> int:
        query = select(trials.c.id).filter_by(sweep_id=self._sweep_id(connection, sweep))
        is_number = isinstance(trial, int | float | np.number) and 0 <= trial < 2**31
        if is_number and trial == int(trial):
            trial_id = connection.scalar(query.filter_by(number=int(trial)))
            if trial_id is not None:
                return trial_id
        raise LowbitError(f"The sweep {sweep!r} has no trial {trial!r}.")


def _columns(table: Table, value: type) -> list[Any]:
    return [table.c[field.name] for field in fields(value) if field.name in table.c]


def _trials(connection: Connection, which: ColumnElement[bool]) -> list[Trial]:
    measured = defaultdict(list)
    current = select(measurements).join(trials).where(which, measurements.c.latest)
    for row in connection.execute(current.order_by(measurements.c.id)):
        measured[row.trial_id].append(_measurement(row))
    query = select(trials.c.id, *_columns(trials, Trial), HAS_ARTIFACT.label("has_artifact"))
    found = []
    for row in connection.execute(query.where(which).order_by(trials.c.number)):
        values = row._asdict()
        values.update(notes=row.notes or {}, hardware=row.hardware or {})
        found.append(Trial(measurements=measured[values.pop("id")], **values))
    return found


def _measurement(row: Row[Any]) -> Measurement:
    timing = None
    if row.device is not None:
        ram = {} if row.ram_bytes is None else {"ram_bytes": row.ram_bytes}
        timing = Timing(columns=ram | row.extras, **_fields(row, Timing))
    return Measurement(timing=timing, **_fields(row, Measurement))


def _fields(row: Row[Any], value: type) -> dict[str, Any]:
    stored = row._mapping
    return {field.name: stored[field.name] for field in fields(value) if field.name in stored}
