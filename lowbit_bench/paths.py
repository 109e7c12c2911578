"""Where shipped files and caches live."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

MAX_CACHE_BYTES = 20 * 2**30  # of one folder
_DAY_S = 24 * 3600
_PACKAGE = Path(__file__).parent


def bundled(name: str) -> Path:
    """`sweeps`, `dashboard` or `alembic`: top-level in a checkout, in the package in a wheel."""
    installed = _PACKAGE / "_bundled" / name
    return installed if installed.is_dir() else _PACKAGE.parent / name


def cache_dir(name: str) -> Path:
    """A folder for things that can be made again, under `$LOWBIT_BENCH_CACHE`."""
    root = os.environ.get("LOWBIT_BENCH_CACHE") or platformdirs.user_cache_dir("lowbit-bench")
    folder = Path(root).expanduser().absolute() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def trim(cache: Path) -> None:
    """Removes what has been unused for a month and, past the bound, for a day: a running sweep may
    need anything newer."""
    entries, kept_bytes = [], 0
    for entry in cache.iterdir():
        with suppress(FileNotFoundError):  # another process moved or removed it
            status = entry.stat()
            entries.append((time.time() - status.st_mtime, status.st_size, entry))
    for age_s, size, entry in sorted(entries):
        if age_s < _DAY_S * (30 if kept_bytes + size <= MAX_CACHE_BYTES else 1):
            kept_bytes += size
        else:
            with suppress(FileNotFoundError):
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
