"""The front: a staircase for each group of comparable records, over the points that it beats."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import sample_colorscale

from lowbit_bench import units
from lowbit_bench.analysis import fronts, insights, noise, wording
from lowbit_bench.analysis.fronts import Group
from lowbit_bench.charts import style
from lowbit_bench.charts.style import Axis, text
from lowbit_bench.store.goals import Constraint

MAX_BEATEN = 1500  # for each group; more only hide each other. The front is always whole.
_SYMBOLS = ["circle", "square", "diamond", "cross"]  # these exist in 3-D too
_LEGEND_LEVELS = 8
_EYE = {"x": 1.3, "y": -1.6, "z": 0.6}


@dataclass(frozen=True)
class View:
    columns: Sequence[str]  # two or three: across, up and deep
    log: bool = True
    colour_by: str | None = None  # by default, each group has a colour
    limits: Sequence[Constraint] = ()
    chosen: pd.Series | None = None


def front(frame: pd.DataFrame, groups: Sequence[Group], view: View) -> go.Figure:
    """A point's `customdata` is its trial."""
    floats = pd.concat([fronts.baselines(frame, group) for group in groups])
    floats = floats[~floats.index.duplicated()]
    parts = [_split(frame, group, view.columns) for group in groups]
    drawn = pd.concat([floats, *(rows for part in parts for rows in part)])
    best = pd.concat([part[0] for part in parts])
    axes = [Axis(name, _reach(drawn, best, name), view.log) for name in view.columns]
    chart = _Chart(axes, view, drawn[~drawn["baseline"]])
    for position, (group, (best, beaten, infeasible)) in enumerate(zip(groups, parts, strict=True)):
        name = (
            group.label if len({g.sweep for g in groups}) == 1 else f"{group.sweep}: {group.label}"
        )
        chart.add_group(position, text(name), group, best, beaten)
        chart.add_infeasible(infeasible, first=not any(len(part[2]) for part in parts[:position]))
    chart.add_baselines(floats)
    if len(axes) == 2:
        chart.add_budget()
        if not len(floats):
            chart.add_baseline_accuracy(fronts.reference(frame, groups[0]))
    chart.add_colour_key()
    return chart.figure


def _split(
    frame: pd.DataFrame, group: Group, columns: Sequence[str]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The front in these columns, in the order of its steps; the beaten; the infeasible."""
    rows = group.candidates
    points = fronts.costs(rows, fronts.objectives_of(frame, group.sweep, columns))
    on_front = fronts.unbeaten(points)
    steps = np.flatnonzero(on_front)[np.argsort(points[on_front, 0], kind="stable")]
    infeasible = group.rows[(group.rows["state"] == "infeasible") & ~group.rows["baseline"]]
    return rows.iloc[steps], _thinned(rows[~on_front]), _thinned(infeasible)


def _reach(drawn: pd.DataFrame, best: pd.DataFrame, column: str) -> np.ndarray:
    """The points and the ends of their bars, which can be far longer than the points lie apart."""
    return np.concatenate([fronts.numbers(drawn, column), *(noise.interval(best, column) or ())])


def _thinned(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sample(MAX_BEATEN, random_state=0) if len(rows) > MAX_BEATEN else rows


class _Chart:
    def __init__(self, axes: list[Axis], view: View, swept: pd.DataFrame) -> None:
        self.axes, self.view, self.flat = axes, view, len(axes) == 2
        layouts = {f"{name}axis": axis.layout() for name, axis in zip("xyz", axes, strict=False)}
        walls = {name: layout | {"gridcolor": style.GREY} for name, layout in layouts.items()}
        scene = {"scene": {**walls, "aspectmode": "cube", "camera": {"eye": _EYE}}}
        # With the same revision, a live update keeps the zoom.
        revision = " ".join([*view.columns, str(view.log)])
        self.figure = style.figure(520, uirevision=revision, **(layouts if self.flat else scene))
        self.levels: list[object] = []
        if view.colour_by:
            codes, self.levels = insights.levels(swept[view.colour_by])
            self.codes = pd.Series(codes, swept.index)
            self.ordered = pd.api.types.is_numeric_dtype(swept[view.colour_by])

    def add_group(
        self, position: int, name: str, group: Group, best: pd.DataFrame, beaten: pd.DataFrame
    ) -> None:
        colour = style.GREY if self.levels else style.colour(position)
        symbol = _SYMBOLS[position % len(_SYMBOLS)] + ("" if group.is_real else "-open")
        line = {
            "color": colour,
            "width": 2,
            "shape": "hv",
            "dash": None if group.is_real else "dot",
        }
        marker = {"symbol": symbol, **self._colours(beaten, colour), "size": 8}
        self._add(beaten, marker | {"opacity": 0.42}, legendgroup=name, showlegend=False)
        marker = {"symbol": symbol, **self._colours(best, colour), "size": 12}
        marker["line"] = {"width": 0 if group.is_real else 2}
        steps = {"mode": "lines+markers", "line": line, **self._intervals(best)}
        self._add(best, marker, name=name, legendgroup=name, **(steps if self.flat else {}))

    def add_infeasible(self, rows: pd.DataFrame, first: bool) -> None:
        marker = {"symbol": "x", "color": style.GREY, "size": 7, "opacity": 0.5}
        self._add(rows, marker, name="breaks a constraint", legendgroup="x", showlegend=first)

    def add_baselines(self, rows: pd.DataFrame) -> None:
        marker = {"symbol": "star" if self.flat else "diamond", "color": style.ACCENT, "size": 15}
        labels = [text(target) for target in rows["target"]]
        places = [("top center", "bottom center")[i % 2] for i in range(len(rows))]
        labelled = {"mode": "markers+text", "text": labels, "textposition": places}
        self._add(rows, marker, name="float baseline", **labelled)

    def add_baseline_accuracy(self, baseline: pd.Series | None) -> None:
        if baseline is not None and pd.notna(baseline["accuracy"]):
            self._rule("accuracy", baseline["accuracy"], "float baseline", style.ACCENT)

    def add_budget(self) -> None:
        for limit in self.view.limits:
            self._rule(limit.name, limit.bound, "budget", style.GREY)
        if (chosen := self.view.chosen) is not None:
            x, y = (
                axis.place(fronts.numbers(chosen.to_frame().T, axis.column)) for axis in self.axes
            )
            ring = {
                "symbol": "circle-open",
                "size": 24,
                "color": style.ACCENT,
                "line": {"width": 2},
            }
            name = f"best: trial {chosen['trial']}"
            self.figure.add_scatter(
                x=x, y=y, mode="markers", marker=ring, name=name, hoverinfo="skip"
            )

    def add_colour_key(self) -> None:
        """Traces without points: a legend entry for each value, or a colour bar for many."""
        if not self.levels or not (column := self.view.colour_by):
            return
        title = text(wording.title(column))
        labels = [text(units.show(column, level)) for level in self.levels]
        trace = go.Scatter if self.flat else go.Scatter3d
        empty = {name: [None] for name in "xyz"[: len(self.axes)]} | {"mode": "markers"}
        if self.ordered and len(labels) > _LEGEND_LEVELS:
            at = np.linspace(0, len(labels) - 1, 5).round().astype(int).tolist()
            bar = {
                "title": title,
                "tickvals": at,
                "ticktext": [labels[i] for i in at],
                "thickness": 12,
            }
            marker = {
                "color": [0],
                "cmin": 0,
                "cmax": at[-1],
                "colorscale": style.RAMP,
                "colorbar": bar,
            }
            self.figure.add_trace(trace(marker=marker, showlegend=False, **empty))
            return
        self.figure.update_layout(legend2={"title": {"text": title}, "y": 0.5, "itemclick": False})
        for label, colour in zip(labels[:20], self._palette(), strict=False):
            marker = {"color": colour, "size": 10}
            self.figure.add_trace(trace(marker=marker, name=label, legend="legend2", **empty))

    def _palette(self) -> list[str]:
        count = len(self.levels)
        if not self.ordered:
            return [style.colour(position) for position in range(count)]
        return list(sample_colorscale(style.RAMP, np.linspace(0, 1, min(count, 64)).tolist()))

    def _colours(self, rows: pd.DataFrame, plain: str) -> dict[str, Any]:
        """As positions on a scale: Plotly is slow to check a colour's name for each point."""
        if not self.levels:
            return {"color": plain}
        palette = self._palette()
        codes = self.codes[rows.index].to_numpy() * len(palette) // len(self.levels)
        scale = [*palette, palette[-1]]  # a scale needs two
        return {"color": codes, "colorscale": scale, "cmin": 0, "cmax": len(palette)}

    def _intervals(self, rows: pd.DataFrame) -> dict[str, Any]:
        bars = {}
        for name, axis in zip("xy", self.axes, strict=False):
            if ends := noise.interval(rows, axis.column):
                low, high = map(axis.place, ends)
                centre = axis.place(fronts.numbers(rows, axis.column))
                look = {"color": style.GREY, "thickness": 1, "width": 2}
                bars[f"error_{name}"] = {"array": high - centre, "arrayminus": centre - low, **look}
        return bars

    def _rule(self, column: str, value: float, label: str, colour: str) -> None:
        for draw, axis in zip(
            (self.figure.add_vline, self.figure.add_hline), self.axes, strict=True
        ):
            if axis.column == column and np.isfinite(at := float(axis.place(value))):
                line = {"color": colour, "width": 1, "dash": "dash"}
                draw(at, line=line, annotation_text=label, annotation_position="top left")

    def _add(self, rows: pd.DataFrame, marker: dict[str, Any], **options: Any) -> None:
        if not len(rows):
            return
        places = [axis.place(fronts.numbers(rows, axis.column)) for axis in self.axes]
        shown = [*self.view.columns, "accuracy", "latency_s", "size_bytes"]
        point: dict[str, Any] = {
            "hovertext": np.array(style.hover(rows, shown), object),
            "hoverinfo": "text",
        }
        point |= {"mode": "markers", "customdata": rows["trial"].tolist(), "showlegend": True}
        point |= dict(zip("xyz", places, strict=False)) | options
        if self.flat:
            self.figure.add_scatter(marker=marker, **point)
        else:
            self.figure.add_scatter3d(marker=marker | {"size": marker["size"] * 0.5}, **point)
