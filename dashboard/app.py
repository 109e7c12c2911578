"""The frame around the pages: which sweep, which page, and updating by itself."""

from collections.abc import Callable

import streamlit as st

from dashboard import sweeps, url, widgets
from dashboard.views import compare, front, insights, live, trial
from lowbit_bench.analysis import commands
from lowbit_bench.errors import LowbitError
from lowbit_bench.store import Reader
from lowbit_bench.store.database import NoDatabase

PAGES: dict[str, Callable[[Reader, sweeps.Stored], None]] = {
    "Front": front.show,
    "Trial": trial.show,
    "Insights": insights.show,
    "Compare": compare.show,
    "Live": live.show,
}
POLL_S = 2


def main(db: str | None) -> None:
    st.set_page_config("lowbit-bench", layout="wide")
    st.html(widgets.CSS)
    st.session_state["shown"] = _state(db)
    try:
        with Reader(db) as store:
            _page(store)
    except NoDatabase:
        widgets.card("No sweeps yet", "Run one, and this page fills in by itself:")
        st.code(commands.line(["sweep", "mnist_bnn"], db), language="bash")
    except LowbitError as error:
        widgets.card("Cannot show this", str(error), warning=True)
    st.session_state["just_drawn"] = True
    _watch(db)


def _page(store: Reader) -> None:
    names = list(store.changes())
    if not names:
        raise NoDatabase
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        st.html('<b style="font-size: 1.4rem">lowbit-bench</b>', width="content")
        name = url.select("Sweep", "sweep", names, label_visibility="collapsed", width=280)
        page = url.tabs("Page", "page", list(PAGES))
        if st.query_params.get("sweep") != name:  # so that a newer sweep does not take its place
            st.query_params["sweep"] = name
        sweep = sweeps.load(store, name)
        if sweep.running:
            st.badge("running", color="blue")
    PAGES[page](store, sweep)


def _state(db: str | None) -> object:
    """Differs whenever the page would."""
    try:
        with Reader(db) as store:
            names = list(store.changes())
            shown = (st.query_params.get_all("sweep") or names[:1]) + st.query_params.get_all(
                "with"
            )
            return set(names), [sweeps.version(store, name) for name in shown]
    except LowbitError as error:
        return str(error)


@st.fragment(run_every=POLL_S)
def _watch(db: str | None) -> None:
    # A busy sweep changes during every drawing, so only the timer may start another.
    if not st.session_state.pop("just_drawn", False) and _state(db) != st.session_state["shown"]:
        st.rerun()
