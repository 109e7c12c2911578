"""The search: proposes settings, trains and measures them on workers, and stores the records."""

from lowbit_bench.lazy import loader

# Loaded on first use: a worker imports `search.trial`, and has no need of SQL.
_HOMES = {"run": "running", "measure": "remeasuring"}
__all__ = [*_HOMES]
__getattr__ = loader(__name__, _HOMES)
