"""The integer graph as an encrypted circuit, with the client's steps at either end."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import sparse

from lowbit_bench.errors import Infeasible, Unsupported
from lowbit_bench.graph import Graph, ops, reference
from lowbit_bench.graph.ranges import Range
from lowbit_bench.targets.fhe import tables
from lowbit_bench.targets.fhe.builder import Builder, Indices, Sums
from lowbit_bench.targets.fhe.circuit import Circuit
from lowbit_bench.targets.fhe.client import Steps

MAX_ACCUMULATOR_BITS = 20
MAX_TERMS = 2**24  # products in one layer


def plan(graph: Graph, ranges: list[Range], policy: tables.Policy) -> Circuit:
    """Without rounding, the circuit equals the reference for all values within `ranges`."""
    return _Planner(graph, ranges, policy).circuit()


def _elementwise(node: ops.Node) -> bool:
    return isinstance(node, ops.Rescale | ops.Reshape | ops.BitPlanes) and len(node.inputs) == 1


def _client_steps(graph: Graph, positions: list[int]) -> Steps:
    steps: Steps = []
    for node in (graph.nodes[position] for position in positions):
        step = {"op": node.op, "channels": graph.types[node.inputs[0]].shape[0]}
        if isinstance(node, ops.Rescale):
            step |= node.model_dump(include={"mode", "low", "high"})
            steps.append({**step, "scale": node.scale[0].tolist(), "bias": node.bias.tolist()})
        elif isinstance(node, ops.BitPlanes):
            steps.append(step)
    return steps


class _Planner:
    def __init__(self, graph: Graph, ranges: list[Range], policy: tables.Policy) -> None:
        self.graph, self.ranges, self.policy = graph, ranges, policy
        self.values: dict[int, Sums] = {}
        self.widest = 1
        self.layer = "input"

    def circuit(self) -> Circuit:
        try:
            return self._circuit()
        except Infeasible as error:
            raise type(error)(f"Layer {self.layer} cannot run encrypted: {error}.") from None

    def _circuit(self) -> Circuit:
        graph = self.graph
        head, tail = self._client_nodes()
        first, last = head[-1], graph.nodes[tail[0]].inputs[0]
        size, grid = graph.types[first].size, graph.types[first].grid
        if grid is None:
            raise Unsupported("its values are floats. Give the model an input quantiser")
        self.build = Builder(size)
        self.values[first] = Sums.of(np.arange(size)).scaled(grid.step, grid.low)
        for position in range(first + 1, last + 1):
            node = graph.nodes[position]
            self.layer = node.label or f"{position} ({node.op})"
            if graph.types[position].grid:
                self.values[position] = self._node(position)
            elif not isinstance(node, ops.Rescale) or position == last:
                raise Unsupported("it computes in float. Quantise its input and its weights")
        outputs = self._indices(last)
        to_codes = {"op": "to_codes", "channels": 1, "low": grid.low, "step": grid.step}
        from_codes = {"low": outputs.low.tolist(), "step": outputs.step.tolist()}
        from_codes |= {"op": "from_codes", "channels": len(outputs.low)}
        return Circuit(
            [*_client_steps(graph, head[1:]), to_codes],
            size,
            grid.bits,
            *self.build.finish(outputs, self.policy.cheap_bits),
            self.layer,
            [from_codes, *_client_steps(graph, tail)],
            self.widest,
        )

    def _client_nodes(self) -> tuple[list[int], list[int]]:
        """The weightless chains at the graph's two ends."""
        nodes, head, tail = self.graph.nodes, [0], [len(self.graph.nodes) - 1]
        if not _elementwise(nodes[-1]):
            self.layer = nodes[-1].label or "output"
            raise Unsupported("the scores must be one integer sum, rescaled")
        while self.graph.consumers(head[-1]) == [len(head)] != tail and _elementwise(
            nodes[len(head)]
        ):
            head.append(len(head))
        while (source := nodes[tail[0]].inputs[0]) > head[-1] and _elementwise(nodes[source]):
            tail.insert(0, source)
        return head, tail

    def _indices(self, position: int) -> Indices:
        low, high = self.ranges[position]
        return self._checked(Indices.of(self.values[position], low.ravel(), high.ravel()))

    def _checked(self, indices: Indices) -> Indices:
        bits = int(indices.count.max() - 1).bit_length()
        if bits > MAX_ACCUMULATOR_BITS:
            raise Infeasible(f"its sums need {bits} bits, and the limit is {MAX_ACCUMULATOR_BITS}")
        self.widest = max(self.widest, bits)
        return indices

    def _node(self, position: int) -> Sums:
        node = self.graph.nodes[position]
        if isinstance(node, ops.Rescale):
            return self._rescale(position)
        if isinstance(node, ops.Pool) and node.mode == "max":
            return self._max_pool(node)
        if isinstance(node, ops.Conv | ops.Pool):
            return self._linear(node, self.graph.types[position].size)
        if isinstance(node, ops.BitPlanes):
            raise Unsupported("bit-planes must be taken of the raw input")
        # The other ops only move values, so running them on positions tells where each goes.
        numbered: list[np.ndarray] = []
        start = 0
        for source in (self.graph.types[i] for i in node.inputs):
            numbered.append(start + np.arange(source.size).reshape(1, *source.shape))
            start += source.size
        moved = reference.apply(node, numbered).ravel()
        return Sums.joined([self.values[i] for i in node.inputs])[moved]

    def _taps(self, node: ops.Window) -> np.ndarray:
        """(channels, windows, taps): the position that each tap reads, or -1 in the padding."""
        source = self.graph.types[node.inputs[0]]
        taps = reference.windows(node, np.arange(source.size).reshape(1, *source.shape), -1)
        return taps.reshape(source.shape[0], -1, math.prod(node.kernel)).astype(np.int64)

    def _linear(self, node: ops.Conv | ops.Pool, size: int) -> Sums:
        terms = size * (node.fan_in if isinstance(node, ops.Conv) else math.prod(node.kernel))
        if terms > MAX_TERMS:
            raise Infeasible(f"it has {terms:,} products, and the limit is {MAX_TERMS:,}")
        source, taps = self.values[node.inputs[0]], self._taps(node)
        weights: np.ndarray = np.ones(taps.shape, np.int64)
        if isinstance(node, ops.Conv):
            grouped = taps.reshape(node.groups, -1, *taps.shape[1:]).swapaxes(1, 2)
            taps = grouped.repeat(len(node.weight) // node.groups, axis=0)
            kernels = node.weight.reshape(len(taps), 1, *taps.shape[2:]).astype(np.int64)
            weights = np.broadcast_to(kernels, taps.shape)
        taps, weights = taps.reshape(size, -1), weights.reshape(size, -1)
        inside = taps >= 0
        entries = (weights[inside], (np.nonzero(inside)[0], taps[inside]))
        padding = node.pad_value * np.where(inside, 0, weights).sum(axis=1)
        return source.mixed(sparse.csr_array(entries, (size, len(source))), padding)

    def _max_pool(self, node: ops.Pool) -> Sums:
        """max(a, b) = b + max(a - b, 0), one tap after another."""
        taps = self._taps(node).reshape(-1, math.prod(node.kernel))
        taps = np.where(taps < 0, taps.max(axis=1, keepdims=True), taps)
        values = self.values[node.inputs[0]]
        lows, highs = (end.ravel()[taps] for end in self.ranges[node.inputs[0]])
        best, low, high = values[taps[:, 0]], lows[:, 0], highs[:, 0]
        exact = self.policy.without_rounding()  # or the result could leave its range
        for tap in range(1, taps.shape[1]):
            ends = (lows[:, tap] - high, highs[:, tap] - low)
            lead = self._checked(Indices.of(values[taps[:, tap]] - best, *ends))
            best += self._tabulate([lead], 1, lambda _, axes: np.maximum(axes[0], 0), exact)
            low, high = np.maximum(low, lows[:, tap]), np.maximum(high, highs[:, tap])
        return best

    def _rescale(self, position: int) -> Sums:
        sources = self._integer_sources(position)

        def evaluate(at: int, channel: int, axes: list[np.ndarray]) -> np.ndarray:
            node = self.graph.nodes[at]
            if at in sources:
                return axes[sources.index(at)].reshape(1, 1, 1, -1)
            assert isinstance(node, ops.Rescale)
            own = {"scale": node.scale[:, [channel]], "bias": node.bias[[channel]]}
            inputs = [evaluate(i, channel, axes) for i in node.inputs]
            return reference.apply(node.model_copy(update=own), inputs)

        return self._tabulate(
            [self._indices(source) for source in sources],
            self.graph.types[position].shape[0],
            lambda channel, axes: evaluate(position, channel, axes),
            self.policy,
        )

    def _integer_sources(self, position: int) -> list[int]:
        """What a Rescale reads, looking through the float Rescales before it."""
        sources: list[int] = []
        for i in self.graph.nodes[position].inputs:
            sources += [i] if self.graph.types[i].grid else self._integer_sources(i)
        return list(dict.fromkeys(sources))

    def _tabulate(
        self,
        operands: list[Indices],
        channels: int,
        function: Callable[[int, list[np.ndarray]], np.ndarray],
        policy: tables.Policy,
    ) -> Sums:
        """function(channel, operands) at every position. With several operands, as in a residual
        add, each is first reduced to the cases that the function tells apart, and the cases are
        packed into one index."""

        @cache
        def plans(channel: int, *spans: tuple[int, int, int]) -> list[tables.Plan]:
            bits = (math.prod(count for *_, count in spans) - 1).bit_length()
            if bits > MAX_ACCUMULATOR_BITS:
                raise Infeasible(f"its inputs together need {bits} bits")
            values = [low + step * np.arange(count) for low, step, count in spans]
            axes = list(np.meshgrid(*values, indexing="ij"))
            table = function(channel, axes).reshape(axes[0].shape).astype(np.int64)
            return [tables.plan(table, policy)] if len(spans) == 1 else _packed(table, policy)

        size = len(operands[0].low)
        self.build.require_room(size)
        spans = [
            zip(x.low.tolist(), x.step.tolist(), x.count.tolist(), strict=True) for x in operands
        ]
        rows = zip(np.arange(size) // (size // channels), *spans, strict=True)
        *cases, final = (
            list(column) for column in zip(*(plans(*row) for row in rows), strict=True)
        )
        index = operands[0].index
        if cases:
            index = Sums.of(np.full(size, -1))
            for operand, chosen in zip(operands, cases, strict=True):
                index += self.build.look_up(self.layer, operand.index, chosen)
        return self.build.look_up(self.layer, index, final)


def _packed(table: np.ndarray, policy: tables.Policy) -> list[tables.Plan]:
    """A plan for each axis's share of the packed index, then one for the packed table."""
    shares = []
    for axis in reversed(range(table.ndim)):
        others = tuple(i for i in range(table.ndim) if i != axis)
        starts = np.concatenate([[True], np.diff(table, axis=axis).any(axis=others)])
        if 2 * starts.sum() > len(starts):  # saves less than a bit, so is not worth a look-up
            starts[:] = True
        stride = math.prod(table.shape[axis + 1 :])
        shares.append(tables.plan(stride * (np.cumsum(starts) - 1), policy))
        table = table.compress(starts, axis)
    return [*reversed(shares), tables.plan(table.ravel(), policy.without_rounding())]
