"""From what a user gives as `--db` to an engine with safe settings."""

import os
import re
import sqlite3
from pathlib import Path
from typing import Any

import psutil
from pydantic_core import from_json, to_json
from sqlalchemy import URL, Engine, QueuePool, create_engine, make_url
from sqlalchemy.exc import ArgumentError

from lowbit_bench.errors import LowbitError

DEFAULT_FILE = "lowbit-bench.db"
BUSY_TIMEOUT_S = 60
# WAL needs memory shared by all who open the file, so it is used on known local disks only.
_LOCAL_FILE_SYSTEMS = {
    *("apfs", "bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "hfs"),
    *("ntfs", "overlay", "tmpfs", "xfs", "zfs"),
}

Db = str | os.PathLike[str] | None


def locate(db: Db) -> Path | URL:
    """An SQLite file's real path, or a PostgreSQL URL."""
    text = os.fspath(db or os.environ.get("LOWBIT_BENCH_DB") or DEFAULT_FILE)
    if not re.match(r"[\w+]{2,}:/|.*\bpassword=", text):
        return Path(text).expanduser().resolve()
    # No message here quotes the URL: where it is malformed, any part of it may be the password.
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if url is None or (url.host and "@" in f"{url.host}{url.database}{url.query.keys()}"):
        raise LowbitError(
            "Cannot read the database URL. Write postgresql://user:password@host:port/name, "
            "with any @ in the password as %40."
        )
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return Path(str(url.database)).expanduser().resolve()
    raise LowbitError("The database must be an SQLite file or a postgresql:// URL.")


def label(place: Path | URL) -> str:
    """The database's name for messages, with no password."""
    if isinstance(place, Path):
        return str(place)
    return URL.create(
        "postgresql", place.username, None, place.host, place.port, place.database
    ).render_as_string()


def without_passwords(source: str) -> str:
    """A script may spell out the URL that it gives to `lb.run`."""
    source = re.sub(r"(://[^\s:/@]*:)[^\s@]+(?=@)", r"\1***", source)
    return re.sub(r"([?&]password=)[^\s&'\"]+", r"\1***", source)


def is_writable(path: Path) -> bool:
    return os.access(path.parent, os.W_OK) and (not path.exists() or os.access(path, os.W_OK))


def is_local(path: Path) -> bool:
    mounts = [m for m in psutil.disk_partitions(all=True) if path.is_relative_to(m.mountpoint)]
    # Of mounts at one point, the last one listed is on top.
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return nearest is not None and nearest.fstype.lower() in _LOCAL_FILE_SYSTEMS


def make_engine(place: Path | URL, create: bool) -> Engine:
    options: dict[str, Any] = {
        "json_serializer": _to_json,
        "json_deserializer": from_json,
        "hide_parameters": True,
    }
    if isinstance(place, Path):
        return create_engine(
            "sqlite://", creator=lambda: _sqlite(place, create), poolclass=QueuePool, **options
        )
    url = place.set(query={"connect_timeout": "10", "client_encoding": "utf8", **place.query})
    return create_engine(url, pool_pre_ping=True, **options)


def _sqlite(path: Path, create: bool) -> sqlite3.Connection:
    if is_writable(path):
        mode = "rwc" if create else "rw"
    elif Path(f"{path}-wal").exists() or Path(f"{path}-journal").exists():
        mode = "ro"
    else:
        # Otherwise SQLite would need WAL files of its own, which would lock the owner out.
        mode = "ro&immutable=1"
    connection = sqlite3.connect(
        f"{path.as_uri()}?mode={mode}",
        uri=True,
        timeout=BUSY_TIMEOUT_S,
        isolation_level=None,  # `Database` begins transactions itself
        check_same_thread=False,
    )
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA trusted_schema = OFF")  # the file may be someone else's
    return connection


def _to_json(value: Any) -> str:
    """Strict JSON, which has no NaN. NumPy and torch values become plain ones."""
    return to_json(value, inf_nan_mode="null", fallback=_plain).decode()


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)
