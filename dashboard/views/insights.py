"""Insights: what the sweep as a whole shows."""

import pandas as pd
import streamlit as st

from dashboard import url, widgets
from dashboard.sweeps import Stored
from lowbit_bench.analysis import insights, wording
from lowbit_bench.analysis.fronts import Group, objectives_of
from lowbit_bench.charts import sweep as charts
from lowbit_bench.store import Reader

MAX_LEVELS = 12  # of a parameter on the heat map


def show(store: Reader, sweep: Stored) -> None:
    # An FHE sweep times only its front for real, so the largest group says the most.
    groups = {g.label: g for g in sorted(sweep.groups, key=lambda g: -len(g.candidates))}
    if not groups:
        widgets.nothing_measured(sweep)
        return
    label = url.select("Target", "of", list(groups), width=420) if len(groups) > 1 else None
    group = groups[label or next(iter(groups))]
    rows = group.rows[~group.rows["baseline"]]
    objectives = {n: way for n, way in sweep.info.objectives.items() if n in sweep.figures}
    if not objectives:
        widgets.nothing_measured(sweep)
        return

    left, right = st.columns(2, gap="large")
    with left:
        widgets.heading(
            "Which parameters matter",
            "Each one's share in explaining an objective, by a random forest. "
            "Rough with few trials.",
        )
        if shares := _importances(rows, tuple(objectives), sweep.name, sweep.version, group.label):
            widgets.chart(charts.importance(shares).update_layout(height=420), "importance")
        else:
            st.caption(f"This needs {insights.MIN_TRIALS} measured trials that differ.")
    with right:
        _heat_map(sweep, rows)
    widgets.heading(
        "Every trial",
        f"Lighter is better by the first objective. Drag along an axis to filter. "
        f"At most {charts.MAX_LINES} trials are drawn.",
    )
    widgets.chart(charts.parallel(rows, objectives), "parallel")
    _progress(group, objectives)


@st.cache_resource(max_entries=16, show_spinner=False)
def _importances(
    _rows: pd.DataFrame, columns: tuple[str, ...], *key: object
) -> dict[str, pd.Series]:
    return insights.importances(_rows, columns)


def _heat_map(sweep: Stored, rows: pd.DataFrame) -> None:
    widgets.heading("The best for each pair of values", "Lighter is better. Gaps were not tried.")
    params = [name for name in insights.varied_params(rows) if rows[name].nunique() <= MAX_LEVELS]
    if len(params) < 2:
        st.caption("This needs two parameters with a few values each.")
        return
    with st.container(horizontal=True):
        up = url.select("Up", "heat_y", params, "params_weight_bits", wording.title)
        others = [name for name in params if name != up]
        across = url.select("Across", "heat_x", others, "params_act_bits", wording.title)
        column = url.select("Figure", "heat", sweep.figures, show=wording.title)
    way = objectives_of(sweep.frame, sweep.name, [column])[column]
    best = insights.best_by_pair(rows, across, up, column, way)
    widgets.chart(charts.heat_map(best, across, up, column, way), "heat_map")


def _progress(group: Group, objectives: dict[str, str]) -> None:
    widgets.heading(
        "How the front grew",
        "The share of this sweep's range of objectives, on log axes, that the front covers. "
        "A flat end means that the latest trials gained little.",
    )
    widgets.chart(charts.hypervolume(insights.hypervolume(group.candidates, objectives)), "volume")
