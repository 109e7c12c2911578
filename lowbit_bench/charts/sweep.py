"""Charts of a whole sweep."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from lowbit_bench import units
from lowbit_bench.analysis import fronts, insights, wording
from lowbit_bench.charts import style
from lowbit_bench.charts.style import Axis, text

MAX_LINES = 400


def importance(shares: Mapping[str, pd.Series]) -> go.Figure:
    """Bars for each objective's `insights.importance`."""
    table = pd.DataFrame(shares).fillna(0)
    table = table.loc[table.sum(axis=1).sort_values().index]
    names = [text(wording.title(name)) for name in table.index]
    figure = style.figure(340, xaxis={"tickformat": ".0%"}, yaxis={"type": "category"})
    for position, (column, values) in reversed(list(enumerate(table.items()))):
        figure.add_bar(
            x=values,
            y=names,
            orientation="h",
            name=text(wording.title(str(column))),
            marker_color=style.colour(position),
            legendrank=position,
        )
    return figure


def heat_map(best: pd.DataFrame, across: str, up: str, column: str, way: str) -> go.Figure:
    """Draws `insights.best_by_pair`. Lighter is better."""
    values = best.to_numpy(float)
    axes = {
        name: {"title": text(wording.title(param)), "type": "category", "showgrid": False}
        for name, param in (("xaxis", across), ("yaxis", up))
    }
    return style.figure(340, **axes).add_heatmap(
        x=[text(label) for label in best.columns],
        y=[text(label) for label in best.index],
        z=Axis(column, values.ravel()).place(values),
        text=[["" if np.isnan(v) else units.show(column, v) for v in row] for row in values],
        texttemplate="%{text}",
        textfont={"color": "black"},
        hoverinfo="skip",
        colorscale=style.RAMP[2:],  # light enough for black text
        reversescale=way == "minimize",
        showscale=False,
        xgap=3,
        ygap=3,
    )


def parallel(rows: pd.DataFrame, objectives: Mapping[str, str]) -> go.Figure:
    """A line for each trial through its parameters and objectives, coloured by the first."""
    rows = rows.sample(min(len(rows), MAX_LINES), random_state=0)
    dimensions = []
    for name in insights.varied_params(rows):
        codes, distinct = insights.levels(rows[name])
        at = np.unique(np.linspace(0, len(distinct) - 1, 8).round().astype(int)).tolist()
        labels = [text(units.show(name, distinct[code])) for code in at]
        label = text(wording.title(name))
        dimensions.append({"label": label, "values": codes, "tickvals": at, "ticktext": labels})
    for name in objectives:
        axis = Axis(name, values := fronts.numbers(rows, name))
        label = text(wording.title(name))
        dimensions.append(
            {"label": label, "values": axis.place(values), **axis.ticks(margins=False)}
        )
    first, way = next(iter(objectives.items()))
    line = {"color": insights.scaled(rows, first), "colorscale": style.RAMP}
    figure = style.figure(380, margin={"l": 60, "r": 60, "t": 50, "b": 20})
    return figure.add_parcoords(
        dimensions=dimensions,
        line=line | {"reversescale": way == "minimize"},
        labelfont={"size": 13},
        tickfont={"size": 11},
        rangefont={"color": "rgba(0,0,0,0)", "shadow": "none"},  # raw places, not values
    )


def hypervolume(progress: pd.DataFrame) -> go.Figure:
    """Draws `insights.hypervolume`."""
    minutes = progress["seconds"].max() > 180
    x = {"title": f"{'Minutes' if minutes else 'Seconds'} of training", "rangemode": "tozero"}
    figure = style.figure(300, xaxis=x, yaxis={"title": "Hypervolume", "rangemode": "tozero"})
    return figure.add_scatter(
        x=progress["seconds"] / (60 if minutes else 1),
        y=progress["hypervolume"],
        customdata=progress["trials"],
        hovertemplate="%{y:.3f} after %{customdata} trials<extra></extra>",
        mode="lines+markers" if len(progress) < 60 else "lines",
        line={"shape": "hv", "color": style.BLUE, "width": 2},
    )


def curves(frames: Mapping[str, pd.DataFrame], columns: Sequence[str] = ("accuracy",)) -> go.Figure:
    """Learning curves by name. A second column goes on the right."""
    layouts: dict[str, dict[str, object]] = {
        "accuracy": {"title": "Accuracy (PyTorch, validation)", "tickformat": ".1%"},
        "loss": {"title": "Training loss", "overlaying": "y", "side": "right", "showgrid": False},
    }
    layouts["loss"]["tickmode"] = "auto"  # not the left axis's grid, which gives odd values
    epochs = max(len(frame) for frame in frames.values())
    axes = dict(zip(("yaxis", "yaxis2"), (layouts[name] for name in columns), strict=False))
    figure = style.figure(320, xaxis={"title": "Epoch", "dtick": 1 + epochs // 12}, **axes)
    for name, frame in frames.items():
        for column, axis in zip(columns, ("y", "y2"), strict=False):
            figure.add_scatter(
                x=frame["epoch"],
                y=frame[column],
                yaxis=axis,
                name=text(name) if len(columns) == 1 else wording.title(column),
                mode="lines+markers",
                line={
                    "color": style.colour(len(figure.data)),
                    "dash": "dot" if axis == "y2" else None,
                },
                showlegend=True,
            )
    return figure
