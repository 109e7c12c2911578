"""Seeded graphs of every op, with sums small enough to look up."""

import numpy as np

from lowbit_bench.graph import Graph, ops, reference
from lowbit_bench.graph.ops import BIPOLAR, TERNARY, Grid

GRIDS = [BIPOLAR, TERNARY, Grid(0, 1), Grid(0, 3), Grid(-2, 1)]


class Maker:
    def __init__(self, seed, shape, dtype="uint8"):
        self.rng = np.random.default_rng(seed)
        self.nodes = [ops.Input(shape=shape, dtype=dtype)]
        self.types = [self.nodes[0].infer()]
        self.values = [self.rng.integers(0, 256, (32, *shape)).astype(dtype)]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def emit(self, kind, *inputs, **fields):
        node = kind(inputs=inputs, label=f"layer{len(self.nodes)}", **fields)
        self.types.append(node.infer(*(self.types[i] for i in inputs)))
        self.values.append(reference.apply(node, [self.values[i] for i in inputs]))
        self.nodes.append(node)
        return len(self.nodes) - 1

    def rescale(self, *inputs, grid, signs=(1, 1, 1, -1, -1), **clip):
        """Scaled to the values that it sees, so that the result varies."""
        low, high = grid[:2] if grid else (-1, 1)
        channels = self.types[inputs[0]].shape[0]
        scale = self.rng.choice(signs, (len(inputs), channels)).astype(float)
        bias = (low + high) / 2 + self.rng.normal(0, 0.2, channels)
        for row, values in zip(scale, (self.values[i] for i in inputs), strict=True):
            row *= self.rng.uniform(0.3, 0.8, channels) * (high - low) / (values.std() + 0.5)
            bias -= row * values.mean(axis=(0, 2, 3))
        fields = {"mode": "round", "low": low, "high": high} if grid else {"mode": "float", **clip}
        fields = {"mode": "sign"} if grid == BIPOLAR else fields
        scale, bias = scale.astype(np.float32), bias.astype(np.float32)
        return self.emit(ops.Rescale, *inputs, scale=scale, bias=bias, **fields)

    def conv(self, x, outputs, grid=TERNARY, density=1, groups=1, **window):
        window = window or {"kernel": self.types[x].shape[1:]}
        shape = (outputs, self.types[x].shape[0] // groups, *window["kernel"])
        weight = self.rng.choice(range(grid.low, grid.high + 1, grid.step), shape)
        weight = (weight * (self.rng.random(shape) < density)).astype(np.int8)
        return self.emit(ops.Conv, x, weight=weight, weight_grid=grid, groups=groups, **window)

    def graph(self, x, classes=3):
        self.rescale(self.conv(x, classes, Grid(-3, 3)), grid=None)
        return Graph(nodes=self.nodes, input_shape=self.types[0].shape, output_shape=(classes,))


def mlp(seed, inputs=8, widths=(4,), weights=TERNARY, acts=Grid(0, 3), first=None, density=1):  # noqa: B008
    make = Maker(seed, (inputs, 1, 1))
    x = make.rescale(0, grid=first or acts)
    for width in widths:
        x = make.rescale(make.conv(x, width, weights, density), grid=acts)
    return make.graph(x)


def cnn(seed):
    """A convolution, max pooling, a residual add and sum pooling."""
    make = Maker(seed, (1, 4, 4))
    x = make.rescale(0, grid=Grid(0, 1))
    same = {"kernel": (2, 2), "padding": (1, 1, 0, 0)}
    x = make.rescale(make.conv(x, 1, BIPOLAR, **same), grid=TERNARY)
    x = make.emit(ops.Pool, x, mode="max", kernel=(2, 2), stride=(2, 2))
    x = make.rescale(make.conv(x, 1, BIPOLAR, **same), x, grid=TERNARY)
    return make.graph(make.emit(ops.Pool, x, mode="sum", kernel=(1, 2)))


def any_graph(seed):
    rng = np.random.default_rng(seed)
    make = Maker(seed, (rng.choice([1, 2]), 3, 4), rng.choice(["uint8", "float32"]))

    def activate(*inputs):
        return make.rescale(*inputs, grid=make.pick(GRIDS), signs=(1, 1, 1, -1, -1, 0))

    def window(x):
        fields = {"kernel": (2, 2), "padding": (1, 0, 0, 1), "stride": (1, make.pick([1, 2]))}
        return {**fields, "pad_value": make.pick([0, make.types[x].grid.high])}

    def branch(x):
        same = {"kernel": (3, 1), "padding": (1, 0, 1, 0)}
        return make.conv(x, make.types[x].shape[0], make.pick(GRIDS), **same)

    def grouped(x):
        groups = make.pick([1, make.types[x].shape[0]])
        return activate(make.conv(x, 2 * groups, make.pick(GRIDS), groups=groups, **window(x)))

    blocks = [
        grouped,
        lambda x: activate(make.conv(x, 3, Grid(-7, 7), 0.5, **window(x))),
        lambda x: activate(branch(x), x),
        lambda x: activate(make.rescale(branch(x), grid=None, low=0), x),
        lambda x: make.emit(ops.Pool, x, mode="max", **window(x)),
        lambda x: activate(make.emit(ops.Pool, branch(x), mode="max", **window(x))),
        lambda x: activate(make.emit(ops.Pool, x, mode="sum", **window(x))),
        lambda x: make.emit(ops.Concat, activate(branch(x)), x),
        lambda x: make.emit(ops.Upsample, x, factor=(1, 2)),
        lambda x: make.emit(ops.Reshape, x, shape=make.types[x].shape[::-1]),
    ]
    planes = make.types[0].grid and rng.random() < 0.2
    x = make.emit(ops.BitPlanes, 0) if planes else activate(0)
    for _ in range(rng.integers(1, 4)):
        x = make.pick(blocks)(x)
    return make.graph(x)


def inputs_for(graph, n, seed=0):
    """Random samples, and for each first-layer neuron those at both ends of its range."""
    rng, shape = np.random.default_rng(seed), graph.input_shape
    samples = [np.zeros(shape), np.full(shape, 255)]
    quantiser, conv = graph.nodes[1:3]
    if isinstance(quantiser, ops.Rescale) and getattr(conv, "kernel", None) == shape[1:]:
        for weight in getattr(conv, "weight", []):
            rises = weight * quantiser.scale[0][:, None, None] > 0
            samples += [255 * rises, 255 * ~rises]
    return np.concatenate([samples, rng.integers(0, 256, (n, *shape))]).astype(graph.input_dtype)
