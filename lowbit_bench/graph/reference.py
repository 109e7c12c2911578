"""The oracle: a plain NumPy run of the graph. Integer results on every back end equal it."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from lowbit_bench.graph import ops
from lowbit_bench.graph.graph import Graph

_VALUES_PER_CHUNK = 2**20


def run(graph: Graph, x: ArrayLike) -> np.ndarray:
    """Class scores for a batch of raw samples."""
    batch = graph.check_inputs(x)
    scores = np.empty((len(batch), *graph.output_shape), np.float32)
    step = max(1, _VALUES_PER_CHUNK // max(tensor.size for tensor in graph.types))
    for start in range(0, len(batch), step):
        last = trace(graph, batch[start : start + step])[-1]
        scores[start : start + step] = last.reshape(-1, *graph.output_shape)
    return scores


def trace(graph: Graph, batch: np.ndarray) -> list[np.ndarray]:
    """Every node's output, as (samples, channels, height, width) of int64 or float32."""
    values: list[np.ndarray] = []
    for node, tensor in zip(graph.nodes, graph.types, strict=True):
        result = apply(node, [values[i] for i in node.inputs] or [batch])
        values.append(result.astype(np.int64 if tensor.grid else np.float32))
    return values


def apply(node: ops.Node, inputs: Sequence[np.ndarray]) -> np.ndarray:
    x = inputs[0]
    match node:
        case ops.Input() | ops.Reshape():
            return x.reshape(len(x), *node.shape)
        case ops.Conv():
            return _conv(node, x)
        case ops.Pool(mode="max"):
            return windows(node, x, -np.inf).max(axis=(4, 5))
        case ops.Pool():
            return windows(node, x, node.pad_value).sum(axis=(4, 5))
        case ops.Rescale():
            return _rescale(node, inputs)
        case ops.Concat():
            return np.concatenate(inputs, axis=1)
        case ops.Upsample():
            return x.repeat(node.factor[0], axis=2).repeat(node.factor[1], axis=3)
        case ops.BitPlanes():
            return 2 * np.unpackbits(x.astype(np.uint8), axis=1, bitorder="little").astype(int) - 1


def windows(node: ops.Window, x: np.ndarray, fill: float) -> np.ndarray:
    """(samples, channels, height, width, *kernel) in float64, where int32 sums are exact."""
    top, left, bottom, right = node.padding
    margins = ((0, 0), (0, 0), (top, bottom), (left, right))
    padded = np.pad(x.astype(np.float64), margins, constant_values=fill)
    reach = [d * (k - 1) + 1 for k, d in zip(node.kernel, node.dilation, strict=True)]
    (sy, sx), (dy, dx) = node.stride, node.dilation
    return sliding_window_view(padded, reach, axis=(2, 3))[:, :, ::sy, ::sx, ::dy, ::dx]


def _conv(node: ops.Conv, x: np.ndarray) -> np.ndarray:
    patches = np.split(windows(node, x, node.pad_value), node.groups, axis=1)
    weights = np.split(node.weight.astype(np.float64), node.groups)
    sums = [
        np.tensordot(window, weight, axes=((1, 4, 5), (1, 2, 3)))
        for window, weight in zip(patches, weights, strict=True)
    ]
    return np.concatenate(sums, axis=3).transpose(0, 3, 1, 2)


def _rescale(node: ops.Rescale, inputs: Sequence[np.ndarray]) -> np.ndarray:
    y = node.bias[:, None, None]
    for x, scale in zip(inputs, node.scale, strict=True):
        y = y + x.astype(np.float32) * scale[:, None, None]
    if node.mode == "sign":
        return np.where(y >= 0, 1, -1)
    y = np.clip(y, node.low, node.high)
    return np.rint(y) if node.mode == "round" else y
