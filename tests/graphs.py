"""Seeded random graphs, for the property tests of every back end."""

import numpy as np

from lowbit_bench.graph import Graph, ops, reference
from lowbit_bench.graph.ops import BIPOLAR, TERNARY, UINT8, Grid

WEIGHT_GRIDS = [BIPOLAR] * 4 + [TERNARY] * 3
WEIGHT_GRIDS += [Grid(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in range(2, 9)]
WEIGHT_GRIDS += [Grid(-top, top, 2) for top in (3, 7, 31, 127)]
ACTIVATION_GRIDS = [BIPOLAR] * 4 + [Grid(0, 3)] * 2 + [TERNARY, Grid(-2, 1), Grid(-8, 7), ops.INT8]
ACTIVATION_GRIDS += [Grid(0, 2**bits - 1) for bits in range(1, 9)]
CHANNELS = [1, 3, 8, 10, 16, 24, 32, 33, 64, 70, 130]


def random_inputs(graph, n, seed=0):
    """Raw samples; the first two lie at the ends of the input's range."""
    return _samples(np.random.default_rng(seed), n, graph.input_shape, graph.input_dtype)


def random_graph(seed, floats=False, dense=False, per_pixel=False):
    """A graph of every op, whose scores all back ends must give exactly.

    With `floats`, some layers are in float and nothing is rounded, so scores agree only closely.
    With `dense`, it is an MLP. With `per_pixel`, it scores each pixel.
    """
    maker = _Maker(np.random.default_rng(seed), floats, dense)
    x = maker.quantise([0]) if maker.types[0].grid is None or maker.chance(0.6) else 0
    if dense and maker.types[x].grid == UINT8 and maker.chance(0.5):
        x = maker.emit(ops.BitPlanes(inputs=(x,)))
    blocks = [maker.plain] * 2 + [maker.residual, maker.branches]
    if not dense:
        blocks += [maker.plain, maker.pool, maker.pool, maker.upsample, maker.reshape]
    for _ in range(maker.rng.integers(1, 5)):
        x = maker.pick(blocks)(x)
    classes = maker.pick([2, 10, 19])
    sums = maker.conv(x, classes, kernel=(1, 1) if per_pixel else maker.types[x].shape[1:])
    maker.quantise([sums], None)
    shape = maker.types[-1].shape if per_pixel else (classes,)
    return Graph(nodes=maker.nodes, input_shape=maker.types[0].shape, output_shape=shape)


def _samples(rng, n, shape, dtype):
    if dtype == np.uint8:
        x, ends = rng.integers(0, 256, (n, *shape), dtype=np.uint8), (0, 255)
    else:
        x, ends = rng.standard_normal((n, *shape), dtype=np.float32), (-50, 50)
    for sample, end in zip(x, ends, strict=False):
        sample[...] = end
    return x


class _Maker:
    """Runs each node as it is added, so that scales fit the values and no layer saturates."""

    def __init__(self, rng, floats, dense):
        self.rng, self.floats, self.dense = rng, floats, dense
        size = (1, 1) if dense else (self.pick([1, 5, 8, 9]), self.pick([4, 7, 12]))
        shape = (self.pick([*CHANNELS, 784] if dense else [1, 3, 4, 16]), *size)
        node = ops.Input(shape=shape, dtype=self.pick(["uint8", "uint8", "float32"]))
        self.nodes, self.types = [node], [node.infer()]
        self.values = [_samples(rng, 10, shape, node.dtype)[2:]]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return self.rng.random() < probability

    def emit(self, node):
        self.types.append(node.infer(*(self.types[i] for i in node.inputs)))
        self.values.append(reference.apply(node, [self.values[i] for i in node.inputs]))
        self.nodes.append(node)
        return len(self.nodes) - 1

    def quantise(self, inputs, grid="any"):
        if grid == "any":
            grid = None if self.floats else self.pick(ACTIVATION_GRIDS)
        low, high = grid[:2] if grid else (-1, 1)
        channels = self.types[inputs[0]].shape[0]
        scale = self.rng.choice([1, 1, 1, 1, -1, -1, 0], (len(inputs), channels)).astype(float)
        bias = np.full(channels, (low + high) / 2) + self.rng.normal(0, 0.2, channels)
        for row, source in zip(scale, inputs, strict=True):
            values = self.values[source]
            row *= self.rng.uniform(0.2, 0.5, channels) * (high - low) / (values.std() + 0.5)
            bias -= row * values.mean(axis=(0, 2, 3))
        if self.chance(0.25):  # powers of two make exact ties common
            scale = np.sign(scale) * 2 ** np.round(np.log2(np.abs(scale) + 1e-9))
            bias = np.round(bias * 2) / 2
        if grid is None:
            fields = {"mode": "float", **self.pick([{}, {"low": 0}, {"low": -1, "high": 0.7}])}
        else:
            fields = {"mode": "round", "low": low, "high": high}
        fields = {"mode": "sign"} if grid == BIPOLAR else fields
        scale, bias = scale.astype(np.float32), bias.astype(np.float32)
        return self.emit(ops.Rescale(inputs=tuple(inputs), scale=scale, bias=bias, **fields))

    def window(self, x, same=False):
        if self.dense:
            return {"kernel": (1, 1)}
        if same:
            return self.pick([{"kernel": (1, 1)}, {"kernel": (3, 3), "padding": (1, 1, 1, 1)}])
        while True:
            kernel, stride, dilation = (
                (self.pick(options), self.pick(options))
                for options in ([1, 2, 3, 3, 5], [1, 1, 2], [1, 1, 1, 2])
            )
            padded = self.chance(0.6)
            padding = tuple(int(self.rng.integers(k // 2 + 1)) * padded for k in kernel * 2)
            sizes = zip(self.types[x].shape[1:], kernel, dilation, strict=True)
            if all(size >= (k - 1) * d + 1 for size, k, d in sizes):
                return dict(kernel=kernel, stride=stride, dilation=dilation, padding=padding)  # noqa: C408

    def pad_value(self, x):
        grid = self.types[x].grid
        return self.pick([0, 0, grid.low, grid.high]) if grid else 0

    def conv(self, x, outputs, groups=1, **window):
        shape = (outputs, self.types[x].shape[0] // groups, *window["kernel"])
        if self.floats and (self.chance(0.5) and not self.types[x].grid):
            grid, weight = None, self.rng.standard_normal(shape, dtype=np.float32)
        else:
            grid = self.pick(WEIGHT_GRIDS)
            weight = self.rng.choice(range(grid.low, grid.high + 1, grid.step), shape)
            if grid.step == 1 and self.chance(0.3):
                weight *= self.rng.random(shape) < 0.3
            weight = weight.astype(np.int8)
        fields = {"weight": weight, "weight_grid": grid, "pad_value": self.pad_value(x)}
        return self.emit(ops.Conv(inputs=(x,), groups=groups, **fields, **window))

    def plain(self, x):
        channels, outputs, groups = self.types[x].shape[0], self.pick(CHANNELS), 1
        if not self.dense and self.chance(0.4):
            groups = self.pick([g for g in (2, 3, channels, channels) if channels % g == 0])
            outputs = groups * self.pick([1, 1, 2] if groups == channels else [1, 5, 16])
        sums = self.conv(x, outputs, groups, **self.window(x))
        if not self.dense and self.chance(0.3):
            size = tuple(min(n, self.pick([2, 2, 3])) for n in self.types[sums].shape[1:])
            window = self.pick([self.window(sums), *[{"kernel": size, "stride": size}] * 2])
            sums = self.emit(ops.Pool(inputs=(sums,), mode="max", **window))
        return self.quantise([sums])

    def residual(self, x):
        def branch():
            return self.conv(x, self.types[x].shape[0], **self.window(x, same=True))

        return self.quantise([branch(), branch() if self.chance(0.3) else x])

    def branches(self, x):
        grid = None if self.floats else self.pick([BIPOLAR, Grid(0, 3), Grid(-8, 7)])
        sums = [self.conv(x, self.pick(CHANNELS[:7]), **self.window(x, same=True)) for _ in "ab"]
        parts = [self.quantise([branch], grid) for branch in sums]
        if grid and self.chance(0.3):
            parts.append(self.quantise([x], Grid(0, 7)))
        return self.emit(ops.Concat(inputs=tuple(parts)))

    def pool(self, x):
        if self.chance(0.5):
            return self.emit(ops.Pool(inputs=(x,), mode="max", **self.window(x)))
        window = self.window(x) if self.chance(0.7) else {"kernel": self.types[x].shape[1:]}
        sums = self.emit(ops.Pool(inputs=(x,), mode="sum", pad_value=self.pad_value(x), **window))
        return self.quantise([sums])

    def upsample(self, x):
        return self.emit(ops.Upsample(inputs=(x,), factor=(self.pick([1, 2]), 2)))

    def reshape(self, x):
        channels, height, width = self.types[x].shape
        shapes = [(channels, width, height), (channels * height, 1, width)]
        if self.types[x].size < 600:
            shapes += [(channels * height * width, 1, 1), (1, channels * height, width)]
        return self.emit(ops.Reshape(inputs=(x,), shape=self.pick(shapes)))
