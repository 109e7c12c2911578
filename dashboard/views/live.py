"""Live: how far a sweep is, and why trials did not complete."""

import pandas as pd
import streamlit as st

from dashboard import widgets
from dashboard.sweeps import Stored
from lowbit_bench import units
from lowbit_bench.analysis import insights, wording
from lowbit_bench.store import Reader
from lowbit_bench.store.values import FINISHED

LATEST = 15
MAX_REASONS = 20


def show(store: Reader, sweep: Stored) -> None:
    trials = insights.states(sweep.frame, next(iter(sweep.info.targets), None))
    counts = trials["state"].value_counts()
    done, asked = (
        int((trials["finished_at"].notna() & trials["parent"].isna()).sum()),
        sweep.info.trials,
    )
    now = "This page updates by itself." if sweep.running else "No driver is running."
    st.progress(min(1.0, done / max(1, asked)), f"{done:,} of {asked:,} trials. {now}")
    states = ["running", *FINISHED]
    for place, state in zip(st.columns(len(states)), states, strict=True):
        place.metric(state.capitalize(), f"{counts.get(state, 0):,}", border=True)

    running = sweep.frame[sweep.frame["state"] == "running"]
    if len(running):
        widgets.heading("Running")
        cells = wording.table(running, [])
        widgets.table(cells.assign(Since=[units.moment(t) for t in running["started_at"]]))
    if len(reasons := insights.reasons(sweep.frame)):
        _reasons(reasons)
    if len(finished := trials.dropna(subset="finished_at")):
        widgets.heading("Latest to finish")
        columns = ["state", *wording.with_test(sweep.info.objectives, finished)]
        widgets.records(finished.nlargest(LATEST, "finished_at"), columns, "latest")


def _reasons(reasons: pd.DataFrame) -> None:
    widgets.heading(
        "Why trials did not complete", "Reasons that differ only in numbers are grouped."
    )
    for row in reasons.head(MAX_REASONS).to_dict("records"):
        numbers = ", ".join(map(str, row["trials"][:20])) + " ..." * (row["count"] > 20)
        widgets.card(
            f"{row['count']:,} {row['state']}",
            row["reason"],
            f"Trials: {numbers}",
            warning=row["state"] == "failed",
        )
