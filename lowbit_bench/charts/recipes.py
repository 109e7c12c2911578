"""Charts of what a recipe has learned besides the weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from lowbit_bench.charts import style
from lowbit_bench.charts.style import text


def dnas_choices(search: Mapping[str, Any]) -> go.Figure:
    """A band for each block: its likeliest precision over time, the paler the less certain."""
    blocks = [block for block in search["blocks"] if len(block["candidates"]) > 1]
    epochs, every = search["epochs"], max(1, len(search["epochs"]) // 5)
    labels = [f"{e:.3g}<br>τ {t:.2g}" for e, t in zip(epochs, search["temperatures"], strict=True)]
    across = {"title": "Epoch and temperature", "showgrid": False, "zeroline": False}
    across |= {"tickvals": epochs[::every], "ticktext": labels[::every]}
    up = {"tickvals": list(range(len(blocks))), "ticktext": [text(b["name"]) for b in blocks]}
    up |= {"autorange": "reversed", "zeroline": False, "showgrid": False}
    figure = style.figure(max(300, 120 + 22 * len(blocks)), xaxis=across, yaxis=up)
    points: dict[tuple[int, ...], list[tuple[float, int, float]]] = {}
    for row, block in enumerate(blocks):
        for epoch, shares in zip(epochs, block["probabilities"], strict=True):
            if max(shares) > min(shares):  # during the warm-up there is no choice yet
                bits = tuple(block["candidates"][int(np.argmax(shares))])
                points.setdefault(bits, []).append((epoch, row, max(shares)))
    for position, bits in enumerate(sorted(points)):
        x, y, share = np.array(points[bits]).T
        marker = {"symbol": "square", "size": 13, "color": style.colour(position)}
        figure.add_scatter(
            x=x,
            y=y,
            mode="markers",
            marker=marker | {"opacity": 0.25 + 0.75 * share},
            name=_precision(*bits),
            customdata=share,
            hovertemplate="probability %{customdata:.0%}",
        )
    return figure.update_layout(showlegend=True)


def _precision(weights: int, activations: int) -> str:
    if weights in (0, 32):
        return "float" if weights else "skipped"
    return f"W{weights}" + f"A{activations}" * (activations != 32)


def embedding(points: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> go.Figure:
    figure = style.figure(460, xaxis={"visible": False}, yaxis={"visible": False})
    return style.add_classes(figure, points, labels, classes)


def temperatures(values: np.ndarray) -> go.Figure:
    counts, edges = np.histogram(values, 40)
    figure = style.figure(460, xaxis={"title": "Temperature"}, yaxis={"title": "Images"})
    figure.add_bar(x=(edges[:-1] + edges[1:]) / 2, y=counts, marker_color=style.BLUE)
    return figure.update_layout(bargap=0.05)
