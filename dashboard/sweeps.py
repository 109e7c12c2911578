"""A sweep as the pages see it, read again only when it has changed."""

from contextlib import suppress
from dataclasses import dataclass

import pandas as pd
import streamlit as st

from lowbit_bench.analysis import fronts
from lowbit_bench.errors import LowbitError
from lowbit_bench.store import Reader
from lowbit_bench.store.values import SweepInfo


@dataclass(frozen=True)
class Stored:
    """Shared by all visitors, so pages must not change it."""

    info: SweepInfo
    version: tuple[str | None, bool]
    frame: pd.DataFrame
    groups: list[fronts.Group]
    figures: list[str]  # the columns that can go on an axis, objectives first

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def running(self) -> bool:
        return self.version[1]


def version(store: Reader, name: str) -> tuple[str | None, bool]:
    """When it was last written to, and whether its driver is alive."""
    return store.changes().get(name), store.is_running(name)


def load(store: Reader, name: str) -> Stored:
    return _load(store, name, version(store, name))


def preload(db: str | None) -> None:
    """Reads the sweep that the dashboard opens on. The page reports any fault."""
    with suppress(LowbitError), Reader(db) as store:
        for name in list(store.changes())[:1]:
            load(store, name)


@st.cache_resource(max_entries=6, show_spinner=False)
def _load(_store: Reader, name: str, version: tuple[str | None, bool]) -> Stored:
    info, frame = _store.sweep(name), _store.results(name)
    known = fronts.figure_columns(frame)
    figures = list(dict.fromkeys([*(n for n in info.objectives if n in known), *known]))
    return Stored(info, version, frame, fronts.groups(frame, info.targets), figures)
