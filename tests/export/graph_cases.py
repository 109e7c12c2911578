"""Graphs at the edges where float32 or int16 arithmetic would go wrong, and a shared check."""

import numpy as np

from lowbit_bench.graph import Graph, ops, reference
from tests.graphs import random_inputs


def assert_runs_like_the_reference(run, graph, floats=False):
    x = random_inputs(graph, 5)
    tolerance = 1e-3 if floats else 0
    np.testing.assert_allclose(run(x), reference.run(graph, x), rtol=tolerance, atol=tolerance)


def _conv(source, shape, **options):
    weight = np.random.default_rng(0).integers(120, 128, shape, np.int8)
    weight[::2] *= -1
    fields = {"weight": weight, "weight_grid": ops.INT8, "kernel": shape[2:]}
    return ops.Conv(inputs=(source,), **fields, **options)


def _rescale(sources, channels, scale=1, bias=0, mode="float", **options):
    return ops.Rescale(
        inputs=sources,
        scale=np.full((len(sources), channels), scale, np.float32),
        bias=np.full(channels, bias, np.float32),
        mode=mode,
        **options,
    )


def _graph(shape, output_shape, *nodes):
    first = ops.Input(shape=shape, dtype="uint8")
    return Graph(nodes=(first, *nodes), input_shape=shape, output_shape=output_shape)


EDGES = {
    "dense sums past 2^24": _graph(
        (3001, 1, 1), (4,), _conv(0, (4, 3001, 1, 1)), _rescale((1,), 4)
    ),
    "wide sums that are pooled and upsampled": _graph(
        (131, 5, 5),
        (4,),
        _conv(0, (4, 131, 3, 3), padding=(1, 1, 1, 1), pad_value=255),
        ops.Pool(inputs=(1,), mode="max", kernel=(2, 2)),
        ops.Pool(inputs=(2,), mode="sum", kernel=(2, 2), stride=(2, 2)),
        ops.Upsample(inputs=(3,), factor=(1, 2)),
        ops.Pool(inputs=(4,), mode="sum", kernel=(2, 4)),
        _rescale((5,), 4),
    ),
    "inputs far from zero": _graph(
        (200, 4, 4),
        (4, 4, 4),
        _rescale((0,), 200, 1, 300, "round", low=300, high=555),
        _conv(1, (4, 100, 3, 3), groups=2, padding=(1, 1, 1, 1), pad_value=400),
        _rescale((2,), 4),
    ),
    "a sum that a runtime could fuse": _graph(
        (32, 4, 4),
        (32, 2, 2),
        ops.Pool(inputs=(0,), mode="max", kernel=(2, 2), stride=(2, 2)),
        ops.Pool(inputs=(0,), mode="max", kernel=(2, 2), dilation=(3, 3), padding=(1, 1, 0, 0)),
        _rescale((1, 2), 32, np.linspace(0.1, 0.9, 32)),
    ),
    "padding as wide as the kernel": _graph(
        (2, 6, 6),
        (2, 6, 6),
        _rescale((0,), 2, -1, -1, "round", low=-256, high=-1),
        ops.Pool(inputs=(1,), mode="max", kernel=(2, 2), dilation=(4, 4), padding=(2, 2, 2, 2)),
        _rescale((2,), 2),
    ),
    "bit-planes of an image": _graph(
        (2, 3, 4), (16, 3, 4), ops.BitPlanes(inputs=(0,)), _rescale((1,), 16)
    ),
}
