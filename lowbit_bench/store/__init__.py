"""The SQL store: the only truth about sweeps. It imports neither torch nor Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lowbit_bench.store.reader import Reader
    from lowbit_bench.store.writer import Store

# Loaded on first use: workers import `store.values` and have no need of SQLAlchemy.
_HOMES = {"Reader": "reader", "Store": "writer"}
__all__ = ["Reader", "Store"]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
