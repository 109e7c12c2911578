"""Transactions, migrations and errors that a user can act on."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TypeVar

from sqlalchemy import Connection, column, func, inspect, select, table
from sqlalchemy.exc import DBAPIError, OperationalError

from lowbit_bench.errors import LowbitError
from lowbit_bench.paths import bundled
from lowbit_bench.store import engines, tables

PATIENCE_S = 60  # how long a write waits for a server that is restarting
_MIGRATION_LOCK = 0x6C6F77626974  # "lowbit"
T = TypeVar("T")


class NoDatabase(LowbitError):
    """No sweep has written here yet."""


class DatabaseError(LowbitError):
    """The database refused, or could not be reached."""

    passing = False  # whether the same thing may work in a moment


class Database:
    """An open database whose schema is current."""

    def __init__(self, db: engines.Db, create: bool) -> None:
        self.place = engines.locate(db)
        self.path = self.place if isinstance(self.place, Path) else None
        self.label = engines.label(self.place)
        if self.path:
            self._check_file(self.path, create)
        self.engine = engines.make_engine(self.place, create)
        try:
            self._upgrade(create)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A connection that sees one state of the database throughout."""
        with self.explained(), self.engine.connect() as connection:
            if self.path:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self.explained(), self.engine.begin() as connection:
            if self.path:  # a lock asked for later would fail at once instead of waiting
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns the driver's errors into ours."""
        try:
            yield
        except DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]
            failure = DatabaseError(f"Cannot use the database {self.label}: {cause}.")
            failure.passing = self._is_passing(error)
            raise failure from None

    def patiently(self, action: Callable[[], T]) -> T:
        """Repeats `action` while the database is briefly away."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            try:
                return action()
            except DatabaseError as error:
                if not error.passing or time.monotonic() > deadline:
                    raise
            time.sleep(0.1)

    def _is_passing(self, error: DBAPIError) -> bool:
        if self.path:
            return getattr(error.orig, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
        # PostgreSQL's classes: no connection, a deadlock, a shutdown, a blob removed under us.
        state = getattr(error.orig, "sqlstate", None)
        if state is None:
            return isinstance(error, OperationalError)
        return state.startswith(("08", "40", "57P", "23503"))

    def _check_file(self, path: Path, create: bool) -> None:
        try:
            if path.is_dir():
                raise LowbitError(f"{path} is a folder. Give --db the name of a file in it.")
            if path.exists() and path.stat().st_size == 1:  # SQLite would take it for empty
                raise LowbitError(f"{path} is not a database.")
            if create:
                path.parent.mkdir(parents=True, exist_ok=True)
            elif not path.exists():
                raise NoDatabase(f"There is no database at {path}. Run a sweep, or give --db.")
        except OSError as error:
            raise LowbitError(f"Cannot use the database {path}: {error.strerror}.") from None

    def _upgrade(self, create: bool) -> None:
        with self.reading() as connection:
            revision = self._revision(connection)
        if revision == tables.REVISION:
            return
        if revision is None and not create:
            raise NoDatabase(f"{self.label} holds no lowbit-bench sweeps. Run one, or give --db.")
        with self.writing() as connection:
            # Others may be starting too: one migrates, the rest wait and then find nothing to do.
            if not self.path:
                connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            if self._revision(connection) != tables.REVISION:
                migrate(connection)

    def _revision(self, connection: Connection) -> str | None:
        if tables.VERSION_TABLE not in inspect(connection).get_table_names():
            return None
        versions = select(table(tables.VERSION_TABLE, column("version_num")))
        revision: str | None = connection.scalar(versions)
        if revision and revision > tables.REVISION:
            raise LowbitError(
                f"{self.label} was written by a newer lowbit-bench (schema {revision}; this one "
                f"knows {tables.REVISION}). Upgrade lowbit-bench to open it."
            )
        return revision


def migrate(connection: Connection, revision: str = "head") -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(bundled("alembic")).replace("%", "%%"))
    command.upgrade(config, revision)
