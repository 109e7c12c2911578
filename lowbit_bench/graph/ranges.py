"""The least and greatest value at every position of every integer tensor."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lowbit_bench.graph import ops, reference
from lowbit_bench.graph.graph import Graph

_SAMPLES_PER_CHUNK = 256


class Range(NamedTuple):
    """Both ends, as (channels, height, width). Float tensors may have infinite ends."""

    low: np.ndarray
    high: np.ndarray


def proven(graph: Graph) -> list[Range]:
    """For each node, bounds that no valid input can pass, by interval arithmetic."""
    ranges: list[Range] = []
    for node, tensor in zip(graph.nodes, graph.types, strict=True):
        sources = [ranges[i] for i in node.inputs]
        known = all(np.isfinite(source).all() for source in sources)
        exact = not isinstance(node, ops.Window) or tensor.grid  # float sums depend on their order
        if sources and known and exact and not isinstance(node, ops.BitPlanes):
            ranges.append(_propagate(node, sources))
        else:
            ends = tensor.grid[:2] if tensor.grid else (-np.inf, np.inf)
            ranges.append(Range(*(np.full(tensor.shape, end) for end in ends)))
    return ranges


def sampled(graph: Graph, x: ArrayLike) -> list[Range]:
    """For each node, the extremes seen on these raw samples. Other inputs can pass them."""
    batch = graph.check_inputs(x)
    ranges: list[Range] = []
    for start in range(0, len(batch), _SAMPLES_PER_CHUNK):
        values = reference.trace(graph, batch[start : start + _SAMPLES_PER_CHUNK])
        if ranges:
            values = [np.concatenate(pair) for pair in zip(values, ranges, strict=True)]
        ranges = [Range(tensor.min(axis=0), tensor.max(axis=0)) for tensor in values]
    return ranges


def _propagate(node: ops.Node, sources: list[Range]) -> Range:
    """Every op is monotone in each input, float32 rounding included, so it is enough to run it on
    the two corners that its signs pick."""
    corners = [np.stack(source) for source in sources]
    if isinstance(node, ops.Conv):
        rising = node.model_copy(update={"weight": np.maximum(node.weight, 0)})
        falling = node.model_copy(update={"weight": np.minimum(node.weight, 0)})
        ends = reference.apply(rising, corners) + reference.apply(falling, corners)[::-1]
    elif isinstance(node, ops.Rescale):
        falls = node.scale[:, :, None, None] < 0
        flipped = [np.where(f, x[::-1], x) for f, x in zip(falls, corners, strict=True)]
        ends = reference.apply(node, flipped)
    else:
        ends = reference.apply(node, corners)
    return Range(*ends)
