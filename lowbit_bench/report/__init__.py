"""A sweep as one HTML file that needs no network. It leaves out the source and the tracebacks."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd
import plotly.graph_objects as go
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from lowbit_bench import units
from lowbit_bench.analysis import choice, fronts, insights, wording
from lowbit_bench.charts import front, style, sweep
from lowbit_bench.store import Reader
from lowbit_bench.store.goals import Constraint

_MAX_ROWS = 100


def render(store: Reader, name: str, limits: Sequence[Constraint] = ()) -> str:
    info, frame = store.sweep(name), store.results(name)
    groups = fronts.groups(frame, info.targets)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string((files(__name__) / "report.html.j2").read_text("utf-8"))
    states = insights.states(frame, next(iter(info.targets), None))["state"].value_counts()
    return template.render(
        info=info,
        objectives=[wording.title(column) for column in info.objectives],
        states=states.to_dict(),
        finished=units.moment(last) if pd.notna(last := frame["finished_at"].max()) else None,
        sections=[_section(frame, group, limits) for group in groups],
        insights=_insights(groups[0], info.objectives) if groups else {},
        reasons=insights.reasons(frame).head(_MAX_ROWS),
        marks={mark: meaning for mark, meaning in wording.MARKS.items() if frame[mark].any()},
        versions=store.run(name, frame["trial"].iloc[-1]).versions if len(frame) else {},
        plotly=Markup(get_plotlyjs()),
    )


def _section(
    frame: pd.DataFrame, group: fronts.Group, limits: Sequence[Constraint]
) -> dict[str, Any]:
    try:
        chosen = choice.choose(frame, group, limits)
        verdict, record = str(chosen), chosen.record
    except choice.NothingFits as error:
        verdict, record = str(error), None
    first, *others = objectives = list(fronts.objectives_of(frame, group.sweep))
    views = [
        front.View([across, first], limits=limits, chosen=record)
        for across in others or [name for name in ("latency_s", "size_bytes") if name != first]
    ]
    rows = fronts.listing(frame, group, _MAX_ROWS)
    return {
        "label": group.label,
        "verdict": verdict,
        "charts": [_html(front.front(frame, [group], view), 420) for view in views],
        "table": wording.table(rows, wording.with_test(objectives, frame)),
    }


def _insights(group: fronts.Group, objectives: dict[str, str]) -> dict[str, Markup]:
    charts = {}
    if shares := insights.importances(group.candidates, objectives):
        charts["Which parameters matter"] = _html(sweep.importance(shares), 340)
    if len(progress := insights.hypervolume(group.candidates, objectives)) > 1:
        charts["How the front grew"] = _html(sweep.hypervolume(progress), 340)
    return charts


def _html(figure: go.Figure, height: int) -> Markup:
    figure.update_layout(
        template="plotly_white", height=height, font_family="system-ui, sans-serif"
    )
    return Markup(figure.to_html(full_html=False, include_plotlyjs=False, config=style.CONFIG))
