"""Charts of one trial."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from lowbit_bench import units
from lowbit_bench.analysis import wording
from lowbit_bench.charts import style
from lowbit_bench.charts.style import Axis, text
from lowbit_bench.data.dataset import Split

_TILES_ACROSS = 9
_MAX_OUTPUTS = 54
_MAX_POINTS = 800


def latency(samples_s: np.ndarray) -> go.Figure:
    """On a log axis, so that a few disturbed samples do not squeeze the rest into one bar."""
    axis = Axis("latency_s", samples_s)
    places = axis.place(samples_s)
    counts, edges = np.histogram(places, 32, (places.min() - 0.005, places.max() + 0.005))
    up = {"title": "Samples", "range": [0, 1.15 * counts.max()]}  # with room for the labels
    figure = style.figure(300, xaxis=axis.layout(), yaxis=up, bargap=0.05)
    figure.add_bar(
        x=(edges[:-1] + edges[1:]) / 2,
        y=counts,
        hoverinfo="y",
        marker_color=style.BLUE,
    )
    for name, share, side in (("median", 50, "top left"), ("p90", 90, "top right")):
        line = {"color": style.ORANGE, "dash": "dash", "width": 1.5}
        at = np.percentile(places, share)
        figure.add_vline(at, line=line, annotation_text=name, annotation_position=side)
    return figure


def layer_shares(layers: pd.DataFrame) -> go.Figure:
    """Where the bytes and the work are."""
    figure = _by_layer(
        layers["name"].tolist(), {"title": "Share of the model", "tickformat": ".0%"}
    )
    for position, column in enumerate(("weight_bytes", "bit_ops")):
        figure.add_bar(
            y=layers[column] / layers[column].sum(),
            name=wording.title(column),
            hovertext=[units.show(column, value) for value in layers[column]],
            hoverinfo="text",
            marker_color=style.colour(position),
        )
    return figure


def kept_channels(channels: Mapping[str, Sequence[int]]) -> go.Figure:
    """`channels` holds [kept, before] for each layer."""
    kept, before = np.array(list(channels.values())).T
    figure = _by_layer(list(channels), {"title": "Filters or neurons"})
    figure.add_bar(y=kept, name="kept", text=kept, marker_color=style.BLUE)
    figure.add_bar(y=before - kept, name="removed", marker_color=style.GREY, opacity=0.4)
    return figure.update_layout(barmode="stack", legend_traceorder="normal")


def _by_layer(names: list[str], up: dict[str, str]) -> go.Figure:
    across = {"tickvals": list(range(len(names))), "ticktext": [text(name) for name in names]}
    return style.figure(300, xaxis=across, yaxis=up)


def confusion(counts: np.ndarray, classes: Sequence[str]) -> go.Figure:
    """Coloured by the root of each true class's share, so that rare mistakes still show."""
    names = [text(name) for name in classes]
    ticks = {"tickvals": list(range(len(names))), "ticktext": names, "showgrid": False}
    ticks |= {"zeroline": False}
    figure = style.figure(
        400,
        xaxis={"title": "Predicted", **ticks},
        yaxis={"title": "True", "autorange": "reversed", **ticks},
    )
    return figure.add_heatmap(
        z=np.sqrt(counts / np.maximum(1, counts.sum(axis=1, keepdims=True))),
        zmin=0,
        zmax=1,
        text=np.where(counts > 0, counts.astype(str), "").tolist(),
        texttemplate="%{text}" if len(names) <= 20 else None,
        hovertemplate="%{y} as %{x}: %{text}<extra></extra>",
        colorscale=[[0, "rgb(236,243,249)"], [1, style.BLUE]],
        showscale=False,
        xgap=1,
        ygap=1,
    )


def weights(tiles: np.ndarray) -> go.Figure:
    """A mosaic of (outputs, planes, height, width). An output's planes lie side by side."""
    _, planes, height, width = tiles.shape
    per_row = max(1, _TILES_ACROSS // planes)
    tiles = tiles[: min(_MAX_OUTPUTS, 10 * per_row)].astype(np.float32)
    tiles /= np.abs(tiles).max(axis=(1, 2, 3), keepdims=True).clip(1e-12)
    gap = 1 + width // 16
    spare = [(0, -len(tiles) % per_row), (0, 0), (0, gap), (0, gap)]
    padded = np.pad(tiles, spare, constant_values=np.nan)
    rows = padded.reshape(-1, per_row * planes, height + gap, width + gap).swapaxes(1, 2)
    mosaic = rows.reshape(len(rows) * (height + gap), -1)
    up = {"visible": False, "autorange": "reversed", "scaleanchor": "x"}
    figure = style.figure(
        min(640, 60 + 600 * len(mosaic) // mosaic.shape[1]), xaxis={"visible": False}, yaxis=up
    )
    # The scale's two ends are equally dark, and binary weights would lie only there.
    return figure.add_heatmap(
        z=mosaic, zmin=-1.5, zmax=1.5, colorscale="RdBu", showscale=False, hoverinfo="skip"
    )


def boundary(
    grid: tuple[np.ndarray, np.ndarray, np.ndarray], val: Split, classes: Sequence[str]
) -> go.Figure:
    """Draws `pictures.decisions` under some validation samples."""
    across, up, predicted = grid
    axes = {"showgrid": False, "zeroline": False}
    figure = style.figure(
        460, xaxis={"title": "Feature 1", **axes}, yaxis={"title": "Feature 2", **axes}
    )
    figure.add_heatmap(
        x=across,
        y=up,
        z=predicted,
        zmin=0,
        zmax=len(classes) - 1,
        colorscale=[style.colour(position) for position in range(len(classes))],
        opacity=0.3,
        showscale=False,
        hoverinfo="skip",
    )
    some = np.random.default_rng(0).permutation(len(val))[:_MAX_POINTS]
    return style.add_classes(figure, val.x[some].reshape(-1, 2), val.y[some], classes)
