"""What `lb.results` and its kin do: open the store, read and close it."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from lowbit_bench.errors import LowbitError
from lowbit_bench.store import Reader, frames
from lowbit_bench.store.engines import Db

if TYPE_CHECKING:
    import optuna

    from lowbit_bench.sweep import Sweep


def results(sweep: "str | Sweep | None" = None, db: Db = None) -> pd.DataFrame:
    """One row for each trial, target, device and batch size, of one sweep or of all."""
    with Reader(db) as store:
        return store.results(None if sweep is None else name_of(sweep))


def curves(sweep: "str | Sweep", trial: int | None = None, db: Db = None) -> pd.DataFrame:
    """One row for each trial and epoch."""
    with Reader(db) as store:
        return frames.curves(store, name_of(sweep), trial)


def layers(sweep: "str | Sweep", trial: int | None = None, db: Db = None) -> pd.DataFrame:
    """One row for each trial and weighted layer."""
    with Reader(db) as store:
        return frames.layers(store, name_of(sweep), trial)


def samples(sweep: "str | Sweep", trial: int | None = None, db: Db = None) -> pd.DataFrame:
    """One row for each timing sample behind the records."""
    with Reader(db) as store:
        return frames.samples(store, name_of(sweep), trial)


def to_optuna(sweep: "str | Sweep", db: Db = None) -> "optuna.Study":
    """The finished trials as an in-memory study. `user_attrs["trial"]` holds our numbers."""
    from lowbit_bench.store.study import rebuild

    with Reader(db) as store:
        return rebuild(store.sweep(name_of(sweep)), store.trials(name_of(sweep)))


def name_of(sweep: Any) -> str:
    name = getattr(sweep, "stored_name", sweep)
    if not isinstance(name, str):
        raise LowbitError("Give the sweep's name, as `lowbit-bench results` lists it.")
    return name
