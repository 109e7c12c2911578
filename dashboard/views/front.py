"""Front: set a budget, and see which model to ship."""

import pandas as pd
import streamlit as st

from dashboard import url, widgets
from dashboard.sweeps import Stored
from lowbit_bench.analysis import choice, fronts, wording
from lowbit_bench.analysis.fronts import Group
from lowbit_bench.charts import front
from lowbit_bench.errors import LowbitError
from lowbit_bench.store import Reader
from lowbit_bench.store.goals import Constraint

NONE = "none"
MAX_ROWS = 300


def show(store: Reader, sweep: Stored) -> None:
    if not sweep.groups:
        widgets.nothing_measured(sweep)
        return
    main, side = st.columns([5, 2], gap="large")
    with side:
        groups = _targets(sweep)
        limits = _budget()
        chosen = _verdict(sweep, groups[0], limits) if limits is not None else None
    with main:
        with st.container(horizontal=True, vertical_alignment="bottom"):
            columns = widgets.axes(sweep.figures)
            others = [NONE, *(name for name in sweep.figures if name not in columns)]
            deep = url.select("Deep (3-D)", "z", others, show=wording.title)
            params = [NONE, *wording.param_columns(groups[0].rows)]
            by_bits = "params_weight_bits" if len({g.target for g in groups}) == 1 else NONE
            colour = url.select("Colour by", "colour", params, by_bits, wording.title)
            log = url.switch("Log axes", "log", "Accuracy is then spaced by its error rate.")
        if deep != NONE:
            columns.insert(1, deep)
        view = front.View(columns, log, None if colour == NONE else colour, limits or (), chosen)
        widgets.clickable_chart(front.front(sweep.frame, groups, view), "front_chart")
        widgets.small(_caption(groups, flat=deep == NONE))
    _tables(sweep, groups)


def _targets(sweep: Stored) -> list[Group]:
    """The chosen groups, with the one that the budget applies to first."""
    first, labels = sweep.groups[0], [group.label for group in sweep.groups]
    if len(labels) == 1:
        return [first]
    default = [g.label for g in sweep.groups if (g.target, g.batch) == (first.target, first.batch)]
    chosen = url.several("Targets", "target", labels, default) or default
    return [group for group in sweep.groups if group.label in chosen]


def _budget() -> list[Constraint] | None:
    left, right = st.columns(2)
    with left:
        latency = url.text("Max latency", "max_latency", "50 us")
        ram = url.text("Max RAM", "max_ram", "8 KiB")
    with right:
        size = url.text("Max size", "max_size", "20 kB")
        accuracy = url.text("Min accuracy", "min_accuracy", "97%")
    try:
        return choice.budget(latency, size, ram, accuracy)
    except LowbitError as error:
        widgets.card("Check the budget", str(error), warning=True)
        return None


def _verdict(sweep: Stored, group: Group, limits: list[Constraint]) -> pd.Series | None:
    try:
        chosen = choice.choose(sweep.frame, group, limits)
    except choice.NothingFits as error:
        misses = [f"Trial {row.trial}: {row.miss}." for row in error.nearest.itertuples()]
        widgets.card("Nothing fits", error.summary, *misses, warning=True)
        return None
    against = [f"{chosen.against_baseline} than float"] if chosen.against_baseline else []
    widgets.card(f"Best: trial {chosen.trial}", *against)
    widgets.figures(chosen.record, chosen.columns)
    st.button("Open and export", type="primary", on_click=url.open_trial, args=[chosen.trial])
    widgets.small(
        f"It is {chosen.why}" if chosen.record["baseline"] else f"It has {chosen.why}",
        *chosen.notes,
    )
    return chosen.record


def _caption(groups: list[Group], flat: bool) -> str:
    notes = ["Click a point to open its trial. Bars are 95% intervals."] if flat else []
    notes += ["Pale points are beaten on these axes."]
    if not all(group.is_real for group in groups):
        notes += ["Hollow points are emulated or estimated, and have a front of their own."]
    if any(len(group.rows) > front.MAX_BEATEN for group in groups):
        notes += [f"At most {front.MAX_BEATEN:,} pale points are drawn for each target."]
    return " ".join(notes)


def _tables(sweep: Stored, groups: list[Group]) -> None:
    widgets.heading(
        "Records", "The front is over all of the sweep's objectives. Click a row to open it."
    )
    everything = url.tabs("Records", "records", ["On the front", "All"]) == "All"
    columns = wording.with_test(sweep.info.objectives, sweep.frame)
    for position, group in enumerate(groups):
        if everything:
            rows = group.rows.tail(MAX_ROWS)
        else:
            rows = fronts.listing(sweep.frame, group, MAX_ROWS)
        cut = f" (only {MAX_ROWS} rows; the command lowbit-bench results has all)" * (
            len(rows) >= MAX_ROWS
        )
        widgets.small(group.label + cut)
        widgets.records(rows, ["state"] * everything + columns, f"records_{position}")
