"""Colours, axes and text that all charts share."""

import html
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import sample_colorscale

from lowbit_bench import units
from lowbit_bench.analysis import insights, wording

# Okabe and Ito's colours for colour-blind readers, less the black and yellow that vanish on dark
# or on light. Ordered values take the part of Viridis that shows on both.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"]
BLUE, ORANGE, ACCENT, GREY = COLOURS[0], COLOURS[1], COLOURS[5], "#8a8f99"
RAMP = sample_colorscale("Viridis", np.linspace(0.27, 0.93, 9).tolist())
_SHAPES = ["circle", "x", "square-open", "triangle-up"]
CONFIG = {"displaylogo": False, "modeBarButtonsToRemove": ["select2d", "lasso2d"]}


def text(value: object) -> str:
    """Plotly reads some HTML in its labels; this keeps a user's text as text."""
    return html.escape(str(value), quote=False)


def colour(position: int) -> str:
    return COLOURS[position % len(COLOURS)]


def figure(height: int, **layout: Any) -> go.Figure:
    legend = {"orientation": "h", "x": 0, "y": 1.01, "yanchor": "bottom"}
    margin = {"l": 10, "r": 10, "t": 30, "b": 10}
    defaults = {"height": height, "legend": legend, "margin": margin, "hovermode": "closest"}
    return go.Figure(layout=defaults | layout)


def add_classes(
    figure: go.Figure, points: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> go.Figure:
    """2-D samples by class. When the colours run out, the shape changes."""
    for position in np.unique(labels).tolist():
        x, y = points[labels == position].T
        shape = _SHAPES[position // len(COLOURS) % len(_SHAPES)]
        marker = {"color": colour(position), "symbol": shape, "size": 5}
        figure.add_scatter(x=x, y=y, mode="markers", marker=marker, name=text(classes[position]))
    return figure


class Axis:
    """A column on an axis, with ticks in human units.

    It places values itself, as Plotly's log axes cannot show accuracy by its error rate.
    """

    def __init__(self, column: str, values: np.ndarray, log: bool = True) -> None:
        self.column, self.values = column, values[np.isfinite(values)]
        self.log = log and insights.is_logarithmic(column, self.values)

    def place(self, values: Any) -> np.ndarray:
        values = np.asarray(values, float)
        return insights.to_log(self.column, values) if self.log else values

    def ticks(self, margins: bool = True) -> dict[str, Any]:
        """With `margins`, some lie past the values, where the axis may reach."""
        if not len(self.values):
            return {}
        values = self._round_values()
        if not margins:
            values = [value for value in values if self.values.min() <= value <= self.values.max()]
        labels = [units.show(self.column, value) for value in values]
        if units.is_share(self.column):
            labels = [f"{100 * value:.4g}%" for value in values]
        return {"tickvals": self.place(values).tolist(), "ticktext": labels}

    def layout(self) -> dict[str, Any]:
        title = text(wording.title(self.column))
        title += " (validation)" if self.column == "accuracy" else ""
        return {"title": {"text": title}, "zeroline": False, "showgrid": True, **self.ticks()}

    def _round_values(self) -> list[float]:
        low, high = float(self.values.min()), float(self.values.max())
        decades = float(np.ptp(self.place([low, high]))) if self.log else 0
        if decades < 0.6:
            span = (high - low) or abs(high) * 0.1 or 1
            unit = 10.0 ** math.floor(math.log10(span / 6))
            step = next(unit * n for n in (1, 2, 5, 10) if span / (unit * n) <= 7)
            counts = range(math.floor(low / step) - 1, math.ceil(high / step) + 2)
            values = [n * step for n in counts]
        else:
            steps = (1, 2, 3, 5) if decades < 1.7 else (1, 2, 5) if decades < 3.5 else (1,)
            values = [step * 10.0**power for power in range(-12, 16) for step in steps]
            if units.is_share(self.column):
                values = [1 - error for error in values if 1e-4 <= error < 1]
            else:
                values = [value for value in values if low / 3 <= value <= high * 3]
        if units.is_share(self.column):
            return [value for value in values if 0 <= value <= 1]
        return [value for value in values if value > 0 or not self.log]


def hover(rows: pd.DataFrame, columns: list[str]) -> list[str]:
    """A label for each row: its trial, marks, figures and parameters."""
    rows = wording.without_baseline_params(rows)
    names = [*dict.fromkeys(columns), *wording.param_columns(rows)]
    lines = [
        [f"<b>Trial {trial}</b>" for trial in rows["trial"].tolist()],
        [", ".join(wording.marks(r)) for r in rows[list(wording.MARKS)].to_dict("records")],
    ]
    for name in names:
        heading = text(wording.title(name))
        shown = [units.show(name, value) for value in rows[name].tolist()]
        lines.append(["" if v == units.MISSING else f"{heading}: {text(v)}" for v in shown])
    return ["<br>".join(filter(None, parts)) for parts in zip(*lines, strict=True)]
