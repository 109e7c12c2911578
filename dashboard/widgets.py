"""Pieces that several pages draw. Users' text never goes through Markdown."""

import html
from collections.abc import Mapping, Sequence

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from dashboard import url
from dashboard.sweeps import Stored
from lowbit_bench import units
from lowbit_bench.analysis import wording
from lowbit_bench.charts import style

CSS = """<style>
[data-testid=stMainBlockContainer] { padding: 1.2rem 2.5rem 3rem; max-width: 96rem; }
[data-testid=stHeader] { background: none; pointer-events: none; }
[data-testid=stHeader] * { pointer-events: none; }
[data-testid=stHeader] button, [data-testid=stHeader] button * { pointer-events: auto; }
h3.lb-heading { font-size: 1.2rem; font-weight: 600; margin: .6rem 0 0; padding: 0; }
.lb-small { font-size: .875rem; opacity: .75; overflow-wrap: anywhere; }
.lb-card { border-left: 4px solid var(--edge); background: #8882; border-radius: 6px;
           padding: .7rem 1rem; overflow-wrap: anywhere; }
.lb-card b { display: block; font-size: 1.25rem; }
.lb-card p { margin: .2rem 0 0; }
.lb-facts { display: grid; grid-template-columns: auto 1fr; gap: .15rem 1.2rem; }
dl.lb-facts { margin: 0 !important; padding: 0 !important; }
.lb-facts dt { opacity: .7; font-weight: normal; }
.lb-facts dd { margin: 0; overflow-wrap: anywhere; font-variant-numeric: tabular-nums; }
</style>"""


def card(heading: str, *lines: str, warning: bool = False) -> None:
    body = "".join(f"<p>{html.escape(line)}</p>" for line in lines)
    edge = style.ORANGE if warning else style.BLUE
    st.html(f'<div class="lb-card" style="--edge:{edge}"><b>{html.escape(heading)}</b>{body}</div>')


def facts(values: Mapping[str, object]) -> None:
    rows = (
        f"<dt>{html.escape(name)}</dt><dd>{html.escape(str(value))}</dd>"
        for name, value in values.items()
    )
    st.html(f'<dl class="lb-facts">{"".join(rows)}</dl>')


def figures(record: pd.Series, columns: Sequence[str]) -> None:
    known = [name for name in columns if pd.notna(record.get(name))]
    facts({wording.title(name): units.show(name, record[name]) for name in known})


def heading(title: str, note: str | None = None) -> None:
    below = f'<div class="lb-small">{html.escape(note)}</div>' if note else ""
    st.html(f'<h3 class="lb-heading">{html.escape(title)}</h3>{below}')


def chart(figure: go.Figure, key: str) -> None:
    st.plotly_chart(figure, key=key, config=style.CONFIG)


def clickable_chart(figure: go.Figure, key: str) -> None:
    """A click on a point opens its trial."""

    def clicked() -> None:
        for point in st.session_state[key].selection.points:
            if point.get("customdata") is not None:
                url.open_trial(point["customdata"])

    st.plotly_chart(
        figure, key=key, config=style.CONFIG, on_select=clicked, selection_mode="points"
    )


def table(cells: pd.DataFrame) -> None:
    st.dataframe(cells, hide_index=True, height="content" if len(cells) <= 15 else 560)


def records(rows: pd.DataFrame, columns: Sequence[str], key: str) -> None:
    """A table of records. A click on one opens its trial."""

    def clicked() -> None:
        for position, _ in st.session_state[key].selection.cells:
            url.open_trial(rows["trial"].iloc[position])

    # Numbers under the text, so that a click on a heading sorts 90 ns before 2 µs.
    values, cells = wording.values(rows, columns), wording.table(rows, columns)
    values = values.astype(dict.fromkeys(values.select_dtypes(object, exclude="str"), "str"))
    shown = {name: dict(zip(values[name], cells[name], strict=True)).get for name in values}
    st.dataframe(
        values.style.format(shown, na_rep=units.MISSING),
        placeholder=units.MISSING,
        key=key,
        hide_index=True,
        height="content" if len(rows) <= 15 else 560,
        on_select=clicked,
        selection_mode="single-cell",
    )


def axes(columns: Sequence[str]) -> list[str]:
    """The columns that go across and up. By default the first objective goes up."""
    up = url.select("Up", "y", columns, show=wording.title)
    others = [name for name in columns if name != up]
    return [url.select("Across", "x", others, show=wording.title), up]


def nothing_measured(sweep: Stored) -> None:
    advice = "This page fills in by itself." if sweep.running else "The Live page says why."
    card("No model has been measured yet", advice)


def small(*lines: str) -> None:
    body = "<br>".join(map(html.escape, lines))
    st.html(f'<div class="lb-small">{body}</div>')
