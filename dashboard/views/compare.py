"""Compare: sweeps, targets or trials side by side."""

import pandas as pd
import streamlit as st

from dashboard import sweeps, url, widgets
from dashboard.sweeps import Stored
from lowbit_bench.analysis import comparing, fronts
from lowbit_bench.analysis.fronts import Group
from lowbit_bench.charts import front
from lowbit_bench.charts import sweep as charts
from lowbit_bench.store import Reader, frames

MAX_ROWS = 300


def show(store: Reader, sweep: Stored) -> None:
    if not sweep.groups:
        widgets.nothing_measured(sweep)
        return
    ways = {"Trials": _trials, "Targets": _targets, "Sweeps": _sweeps}
    ways[url.tabs("What to compare", "compare", list(ways))](store, sweep)


def _trials(store: Reader, sweep: Stored) -> None:
    groups = {group.label: group for group in sweep.groups}
    with st.container(horizontal=True):
        group = groups[url.select("Target", "of", list(groups), width=380)]
        default = fronts.listing(sweep.frame, group, 3)["trial"].unique()
        known = [*default, *fronts.listing(sweep.frame, group, MAX_ROWS)["trial"]]
        known += group.rows["trial"].tail(MAX_ROWS).tolist()
        options = [str(number) for number in sorted(set(known))]
        default = [str(number) for number in default]
        chosen = [int(n) for n in url.several("Trials", "trials", options, default)]
    rows = pd.concat([group.rows, fronts.baselines(sweep.frame, group)]).drop_duplicates("trial")
    rows = rows[rows["trial"].isin(chosen)]
    if not len(rows):
        return
    table = comparing.trials(rows)
    left, right = st.columns([3, 2], gap="large")
    left.dataframe(table, height="content")
    curves = {
        name: frames.curves(store, sweep.name, n)
        for name, n in zip(table, rows["trial"], strict=True)
    }
    with right:
        widgets.chart(charts.curves(curves).update_layout(height=440), "curves")


def _targets(store: Reader, sweep: Stored) -> None:
    if len(sweep.groups) == 1:
        widgets.small("This sweep has one target. The command lowbit-bench measure adds another.")
    _fronts(sweep.frame, sweep.groups, sweep.figures)
    widgets.heading("Latency of the fronts' models on each target")
    widgets.table(comparing.targets(sweep.frame, sweep.groups).head(MAX_ROWS))


def _sweeps(store: Reader, sweep: Stored) -> None:
    overview = frames.overview(store)
    others = overview[overview["sweep"] != sweep.name]
    alike = others["sweep"][others["dataset"] == sweep.info.dataset].head(2).tolist()
    names = url.several("Compare with", "with", others["sweep"].tolist(), alike)
    loaded = [s for s in (sweep, *(sweeps.load(store, name) for name in names)) if s.groups]
    if len({s.info.data_fingerprint for s in loaded}) > 1:
        widgets.card(
            "These sweeps differ in their data",
            "Their accuracies come from different samples.",
            warning=True,
        )
    frame = comparing.joined([s.frame for s in loaded])
    groups = [fronts.groups(frame[frame["sweep"] == s.name], s.info.targets)[0] for s in loaded]
    _fronts(frame, groups, [n for n in sweep.figures if all(n in s.figures for s in loaded)])
    widgets.heading("Each sweep's best by its first objective")
    widgets.table(comparing.sweeps(frame, groups))


def _fronts(frame: pd.DataFrame, groups: list[Group], figures: list[str]) -> None:
    with st.container(horizontal=True, width=480):
        columns = widgets.axes(figures)
    widgets.chart(front.front(frame, groups, front.View(columns)), "fronts")
