"""The search: proposes settings, trains and measures them on workers, and stores the records."""

from importlib import import_module
from typing import Any

# Loaded on first use: a worker imports `search.trial`, and has no need of SQL.
_HOMES = {"run": "running", "measure": "remeasuring"}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
