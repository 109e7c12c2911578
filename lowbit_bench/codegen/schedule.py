"""Turns the graph into steps: fuses rescales into the kernels before them, and picks formats."""

from dataclasses import replace

from lowbit_bench.codegen import steps
from lowbit_bench.codegen.epilogue import Sink
from lowbit_bench.codegen.isa import Isa
from lowbit_bench.codegen.matmul import input_format
from lowbit_bench.codegen.memory import Format, Tensor
from lowbit_bench.graph import Graph, ops


class Schedule:
    def __init__(self, graph: Graph, isa: Isa) -> None:
        self.graph, self.isa = graph, isa
        self.steps: list[steps.Step] = []
        self._tensors: dict[int, dict[Format, Tensor]] = {}  # a node's own format comes first
        # The nodes that one kernel computes, by the last of them.
        self._chains: dict[int, list[int]] = {}
        fused: set[int] = set()
        for position, node in enumerate(graph.nodes):
            if isinstance(node, ops.Window) and position not in fused:
                chain = self._chain(position)
                # Only one input of a Rescale can be fused with it; the latest needs least memory.
                if earlier := self._chains.get(chain[-1]):
                    self._chains[earlier[-2]] = earlier[:-1]
                self._chains[chain[-1]] = chain
                fused.update(chain)

        source = graph.types[0]
        flat = Tensor.new((source.size, 1, 1), Format.whole(source.grid, signed_bytes=False))
        self._raw = replace(flat, is_input=True)
        for position in range(1, len(graph.nodes)):
            if position in self._chains or position not in fused:
                self._compute(position)
        self.scores = self._tensor(len(graph.nodes) - 1)

    def _chain(self, position: int) -> list[int]:
        """A window op, then the max pool and the Rescale that it can compute in registers."""
        nodes, chain = self.graph.nodes, [position]
        readers = self.graph.consumers(position)
        if len(readers) == 1 and _takes_pool(nodes[position], nodes[readers[0]]):
            chain += readers
            readers = self.graph.consumers(readers[0])
        if len(readers) == 1 and isinstance(nodes[readers[0]], ops.Rescale):
            chain += readers
        return chain

    def _compute(self, position: int) -> None:
        node, result = self.graph.nodes[position], self.graph.types[position]
        source = node.inputs[0] if node.inputs else 0
        match node:
            case _ if position in self._chains:
                output = self._kernel(self._chains[position])
            case ops.Input() | ops.Reshape():
                x = self._raw if source == 0 else self._addressable(source)
                output = self._reshaped(x, result.shape)
            case ops.BitPlanes():
                x = self._tensor(source, Format("u8"))
                output = replace(x, shape=result.shape, format=Format.bits(ops.BIPOLAR))
            case ops.Rescale():
                output = self._new(position)
                self._copy(source, Sink(output, node, (None, *map(self._tensor, node.inputs[1:]))))
            case ops.Upsample():
                output = self._new(position)
                self._copy(source, Sink(output), factor=node.factor)
            case ops.Concat():
                output, start = self._new(position, bits=False), 0
                for part in node.inputs:
                    self._copy(part, Sink(output), start=start)
                    start += self.graph.types[part].shape[0]
        self._tensors[position] = {output.format: output}

    def _kernel(self, chain: list[int]) -> Tensor:
        position, last = chain[0], chain[-1]
        node, *later = (self.graph.nodes[i] for i in chain)
        rescale = self.graph.nodes[last]
        assert isinstance(node, ops.Conv | ops.Pool)
        (source,) = node.inputs
        # A group may start in the middle of a byte of bits.
        grouped = isinstance(node, ops.Conv) and node.groups > 1 and not _is_depthwise(node)
        sink = Sink(self._new(last, bits=not grouped))
        if isinstance(rescale, ops.Rescale):
            read = self._addressable if grouped else self._tensor
            operands = tuple(None if i in chain else read(i) for i in rescale.inputs)
            sink = Sink(sink.output, rescale, operands)

        x = self._tensor(source, self._format_read_by(position))
        if isinstance(node, ops.Pool) or _is_depthwise(node):
            step = steps.window(node, x, self.graph.types[position].grid, sink, self.isa)
        else:
            pool = next((op.kernel for op in later if isinstance(op, ops.Pool)), (1, 1))
            step = steps.matmul(node, x, self.graph.types[source].grid, pool, sink, self.isa)
        self.steps.append(step)
        return sink.output

    def _copy(self, source: int, sink: Sink, factor: ops.Pair = (1, 1), start: int = 0) -> None:
        grid = self.graph.types[source].grid
        self.steps.append(steps.copy(self._tensor(source), grid, sink, self.isa, factor, start))

    def _reshaped(self, x: Tensor, shape: ops.Shape) -> Tensor:
        same_order = all(1 in (s[0], s[1] * s[2]) for s in (x.shape, shape))
        if same_order or x.channels == shape[0]:
            return replace(x, shape=shape)
        self.steps.append(steps.transpose(x, Tensor.new(shape, x.format)))
        return self.steps[-1].output

    def _format_read_by(self, position: int) -> Format | None:
        """None if the node can read any format."""
        node = self.graph.nodes[position]
        if not isinstance(node, ops.Conv):
            return None
        if _is_depthwise(node):
            return None if self.graph.types[position].grid else Format("f32")
        return input_format(node, self.graph.types[node.inputs[0]], self.isa)

    def _new(self, position: int, bits: bool = True) -> Tensor:
        """A tensor for a node's result, in the format that its first demanding reader wants."""
        shape, grid = self.graph.types[position]
        whole = Format.whole(grid, self.isa.signed_bytes)
        wanted = [self._format_read_by(reader) for reader in self.graph.consumers(position)]
        if grid and grid.bits == 1:
            wanted.append(Format.bits(grid))
        kinds = ("u8", "s8", "bits") if bits else ("u8", "s8")
        return Tensor.new(shape, next((f for f in wanted if f and f.kind in kinds), whole))

    def _addressable(self, position: int) -> Tensor:
        tensor = self._tensor(position)
        if tensor.format.kind != "bits":
            return tensor
        grid = self.graph.types[position].grid
        return self._tensor(position, Format.whole(grid, self.isa.signed_bytes))

    def _tensor(self, position: int, format: Format | None = None) -> Tensor:
        """A node's result, converted first if it is not yet held in `format`."""
        if position not in self._tensors:  # the input, which is transposed only if needed
            self._compute(position)
        held = self._tensors[position]
        if format is None:
            return next(iter(held.values()))
        if format not in held:
            held[format] = Tensor.new(self.graph.types[position].shape, format)
            self._copy(position, Sink(held[format]))
        return held[format]


def _is_depthwise(node: ops.Conv) -> bool:
    return node.weight.shape[:2] == (node.groups, 1) and node.groups > 1


def _takes_pool(node: ops.Node, pool: ops.Node) -> bool:
    """Whether `pool` tiles the outputs of a matrix product with small windows."""
    if not isinstance(node, ops.Conv) or _is_depthwise(node) or not isinstance(pool, ops.Pool):
        return False
    tiles = pool.kernel == pool.stride and pool.dilation == (1, 1) and not any(pool.padding)
    return pool.mode == "max" and tiles and max(pool.kernel) <= 4
