"""The charts of the Trial page. Each appears only where it applies."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from dashboard import widgets
from dashboard.sweeps import Stored
from lowbit_bench import units
from lowbit_bench.analysis import pictures, wording
from lowbit_bench.charts import recipes
from lowbit_bench.charts import sweep as sweep_charts
from lowbit_bench.charts import trial as charts
from lowbit_bench.graph import Graph
from lowbit_bench.records import Epoch
from lowbit_bench.store import Reader, frames
from lowbit_bench.store.values import Measurement, Trial

Panel = Callable[[], None]


def show(store: Reader, sweep: Stored, trial: Trial, measurement: Measurement | None) -> None:
    layers = frames.layers(store, sweep.name, trial.number)
    if len(layers):
        widgets.heading("Layers")
        shown = layers.drop(columns=["trial", "node"]).items()
        cells = {wording.title(str(n)): [units.show(str(n), v) for v in vs] for n, vs in shown}
        widgets.table(pd.DataFrame(cells))
    panels = [
        *_training(store, sweep, trial),
        *_learned(store, sweep, trial),
        *_costs(layers, trial, measurement),
        *(_pictures(store, sweep, trial) if len(layers) else ()),
    ]
    for start in range(0, len(panels), 2):
        for panel, place in zip(panels[start:], st.columns(2, gap="large"), strict=False):
            with place:
                panel()


def _chart(title: str, figure: go.Figure, note: str | None = None) -> Panel:
    def panel() -> None:
        widgets.heading(title, note)
        widgets.chart(figure, title)

    return panel


def _training(store: Reader, sweep: Stored, trial: Trial) -> Iterator[Panel]:
    if curve := store.curve(sweep.name, trial.number):
        figure = sweep_charts.curves({"": pd.DataFrame(curve)}, ["accuracy", "loss"])
        yield _chart("Learning curve", figure.update_layout(height=460))
    if epochs := [point for point in curve if point.confusion]:
        yield partial(_confusion, epochs, sweep.info.classes, trial.number)


@st.fragment
def _confusion(epochs: list[Epoch], classes: list[str], trial: int) -> None:
    widgets.heading("Confusion matrix")
    place, at = st.empty(), len(epochs) - 1
    if len(epochs) > 1:
        at = st.select_slider(
            "Epoch", range(len(epochs)), at, lambda i: str(epochs[i].epoch), key=f"epoch_{trial}"
        )
    with place:
        widgets.chart(charts.confusion(np.array(epochs[at].confusion), classes), "confusion")


def _learned(store: Reader, sweep: Stored, trial: Trial) -> Iterator[Panel]:
    if search := trial.notes.get("dnas"):
        note = "Each block's likeliest precision. The paler, the less certain."
        yield _chart("DNAS choices as the temperature falls", recipes.dnas_choices(search), note)
    arrays = store.arrays(sweep.name, trial.number)
    if "embedding" in arrays:
        points, labels = arrays["embedding"], arrays["embedding_labels"]
        figure = recipes.embedding(points, labels, sweep.info.classes)
        yield _chart("Embedding", figure, "The encoder's features of validation images, by t-SNE.")
    if "temperatures" in arrays:
        yield _chart("Learned temperatures", recipes.temperatures(arrays["temperatures"]))


def _costs(layers: pd.DataFrame, trial: Trial, measurement: Measurement | None) -> Iterator[Panel]:
    if measurement and measurement.timing and len(measurement.timing.samples_s) > 1:
        yield _chart("Latency samples", charts.latency(np.array(measurement.timing.samples_s)))
    if len(layers) > 1:
        yield _chart("Where the bytes and the work are", charts.layer_shares(layers))
    if channels := trial.notes.get("channels"):
        yield _chart("Kept after pruning", charts.kept_channels(channels))


def _pictures(store: Reader, sweep: Stored, trial: Trial) -> Iterator[Panel]:
    graph = store.artifact(sweep.name, trial.number)
    if not isinstance(graph, Graph):
        return
    if (tiles := pictures.first_weights(graph)) is not None:
        note = "Blue is positive and red negative."
        if tiles.shape[1] > 1:
            note += " An output's channels, or its bit-planes from the highest, lie side by side."
        yield _chart("First-layer weights", charts.weights(tiles), note)
    if pictures.is_planar(graph) and (splits := store.splits(sweep.name)):
        grid = pictures.decisions(graph, splits[0].x)
        figure = charts.boundary(grid, splits[0], sweep.info.classes)
        yield _chart("Decision boundary", figure, "The model's classes, under validation samples.")
