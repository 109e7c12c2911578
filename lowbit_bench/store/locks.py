"""One driver for each sweep. The system, or the server, frees the lock when its holder dies."""

import hashlib
import time
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import Connection, func, select, text
from sqlalchemy.exc import DBAPIError

from lowbit_bench.errors import LowbitError
from lowbit_bench.store.database import Database

WAIT_S = 1.0  # a reader holds the lock for an instant when it looks whether a driver is alive


class SweepBusy(LowbitError):
    def __init__(self, sweep: str) -> None:
        super().__init__(
            f"Another process is running the sweep {sweep!r}. Wait for it or stop it, "
            "or give this one another --name."
        )


class FileSweepLock:
    def __init__(self, path: Path, sweep: str) -> None:
        self._sweep = sweep
        self._lock = FileLock(f"{path}-lock-{_key(sweep):x}", thread_local=False)

    def acquire(self) -> None:
        try:
            self._lock.acquire(timeout=WAIT_S)
        except Timeout:
            raise SweepBusy(self._sweep) from None
        except OSError as error:
            raise LowbitError(f"Cannot lock {self._lock.lock_file}: {error.strerror}.") from None

    def renew(self) -> None:
        """A file lock is never lost."""

    def release(self) -> None:
        self._lock.release()

    def is_taken(self) -> bool:
        if not Path(self._lock.lock_file).exists():
            return False
        try:
            with self._lock.acquire(blocking=False):
                return False
        except OSError:  # it is held, or it is not ours to open and may be
            return True


class ServerSweepLock:
    """A PostgreSQL advisory lock, on a connection of its own."""

    def __init__(self, database: Database, sweep: str) -> None:
        self._database, self._sweep = database, sweep
        self._connection: Connection | None = None

    def acquire(self) -> None:
        deadline = time.monotonic() + WAIT_S
        with self._database.explained():
            engine = self._database.engine.execution_options(isolation_level="AUTOCOMMIT")
            self._connection = engine.connect()
            while not self._connection.scalar(select(func.pg_try_advisory_lock(_key(self._sweep)))):
                if time.monotonic() > deadline:
                    self.release()
                    raise SweepBusy(self._sweep)
                time.sleep(0.05)

    def renew(self) -> None:
        """Takes the lock again if a restart of the server has dropped it."""
        if self._connection:
            try:
                self._connection.execute(select(1))
                return
            except DBAPIError:
                self.release()
        self.acquire()

    def release(self) -> None:
        if self._connection:
            self._connection.invalidate()  # ends the session, where close() would pool it
            self._connection.close()
            self._connection = None

    def is_taken(self) -> bool:
        held = text(
            "SELECT count(*) FROM pg_locks JOIN pg_database ON pg_database.oid = database "
            "WHERE locktype = 'advisory' AND datname = current_database() "
            "AND (classid::bigint << 32 | objid::bigint) = :key"
        )
        with self._database.reading() as connection:
            return bool(connection.scalar(held, {"key": _key(self._sweep)}))


SweepLock = FileSweepLock | ServerSweepLock


def sweep_lock(database: Database, sweep: str) -> SweepLock:
    if database.path:
        return FileSweepLock(database.path, sweep)
    return ServerSweepLock(database, sweep)


def _key(sweep: str) -> int:
    return int.from_bytes(hashlib.sha256(sweep.encode()).digest()[:7])
