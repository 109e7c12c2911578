"""What a stored model looks like: its first weights, and where it draws its boundaries."""

import math

import numpy as np

from lowbit_bench.graph import Graph, ops, reference

_GRID = 160


def first_weights(graph: Graph) -> np.ndarray | None:
    """The first layer as (outputs, planes, height, width), if it reads images.

    Planes are the input's channels, or its bit-planes from the highest bit down.
    """
    layer = next((node for node in graph.nodes if isinstance(node, ops.Conv)), None)
    if layer is None or len(graph.input_shape) < 2 or min(graph.input_shape[-2:]) < 2:
        return None
    weights, size = layer.weight, math.prod(graph.input_shape)
    before = graph.nodes[: next(i for i, node in enumerate(graph.nodes) if node is layer)]
    planes = next((node for node in before if isinstance(node, ops.BitPlanes)), None)
    if planes and layer.fan_in == 8 * size:
        channels = graph.types[planes.inputs[0]].shape[0]
        weights = weights.reshape(len(weights), channels, 8, -1).swapaxes(1, 2)[:, ::-1]
    elif layer.fan_in != size:
        return weights if min(layer.kernel) > 1 and weights.shape[1] <= 8 else None
    return weights.reshape(len(weights), -1, *graph.input_shape[-2:])


def is_planar(graph: Graph) -> bool:
    """Whether it classifies points of two features."""
    return math.prod(graph.input_shape) == 2 and len(graph.output_shape) == 1


def decisions(graph: Graph, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two axes of a grid over the span of planar `x`, and the model's class at each point."""
    points = x.reshape(-1, 2)
    across, up = (
        np.unique(np.linspace(low, high, _GRID).astype(graph.input_dtype))
        for low, high in zip(points.min(axis=0), points.max(axis=0), strict=True)
    )
    grid = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
    return across, up, reference.run(graph, grid).argmax(1).reshape(len(up), len(across))
