"""Where shipped files and caches live."""

import os
from pathlib import Path

import platformdirs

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
