"""The SQL store: the only truth about sweeps. It imports neither torch nor Ray."""

from typing import TYPE_CHECKING

from lowbit_bench.lazy import loader

if TYPE_CHECKING:
    from lowbit_bench.store.reader import Reader
    from lowbit_bench.store.writer import Store

# Loaded on first use: workers import `store.values` and have no need of SQLAlchemy.
_HOMES = {"Reader": "reader", "Store": "writer"}
__all__ = ["Reader", "Store"]
__getattr__ = loader(__name__, _HOMES)
