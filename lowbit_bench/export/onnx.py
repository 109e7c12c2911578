"""The graph as standard ONNX, with integer results that equal the reference's exactly."""

import numpy as np
import onnx

from lowbit_bench.export.onnx_builder import EXACT_IN_FLOAT32, INPUT, Builder, Tensor, int64, window
from lowbit_bench.graph import Graph, ops

_UINT8 = np.dtype(np.uint8)


def to_onnx(graph: Graph) -> onnx.ModelProto:
    """Takes any number of raw samples as "input", and gives "scores"."""
    return _Standard(_fold_float_scales(graph)).model(graph.input_dtype, "batch")


class _Standard(Builder):
    def input(self) -> Tensor:
        return Tensor(INPUT, self.graph.input_dtype)

    def sign(self, x: Tensor) -> Tensor:
        # ONNX's Sign gives 0 for 0.
        positive = self.op("GreaterOrEqual", x, np.array(0, np.float32))
        bit = self.cast(positive._replace(dtype=np.dtype(bool)), np.float32)
        return self.op("Sub", self.op("Add", bit, bit), np.array(1, np.float32))

    def round(self, x: Tensor, grid: ops.Grid) -> Tensor:
        return self.op("Round", self.clip(x, grid.low, grid.high))

    def conv(self, position: int, node: ops.Conv) -> Tensor:
        sums = self.graph.types[position].grid
        if sums is None:
            return self._float_conv(position, node)
        if self.is_dense(node) or sums.magnitude > EXACT_IN_FLOAT32:
            return self._byte_conv(node)
        # ONNX Runtime's float Conv is faster than its ConvInteger, and exact for these sums.
        # Round changes no value, but stops it from folding the next scale into the weights.
        return self.op("Round", self._float_conv(position, node))

    def rescale(self, position: int, node: ops.Rescale) -> Tensor:
        if node.mode == "float" and _follows_pooled_floats(self.graph, node):
            # ONNX Runtime keeps its blocked layout through this op, but not through Mul and Add.
            unit = np.zeros_like(node.bias), np.ones_like(node.bias)
            x = self.read(node.inputs[0])
            y = self.op("BatchNormalization", x, node.scale[0], node.bias, *unit, epsilon=0.0)
            return self.clip(y, node.low, node.high)
        if any(_bias_for(self.graph, source) is not None for source in node.inputs):
            node = node.model_copy(update={"bias": np.zeros_like(node.bias)})
        return super().rescale(position, node)

    def _float_conv(self, position: int, node: ops.Conv) -> Tensor:
        dense = self.is_dense(node)
        weight = node.weight.reshape(-1, node.fan_in) if dense else node.weight
        grid, bias = node.weight_grid, _bias_for(self.graph, position)
        operands = [self._unpacked(weight, grid, np.float32) if grid else self.constant(weight)]
        if bias is not None:
            operands.append(self.constant(bias))
        if dense:
            return self.op("Gemm", self.read_for(node), *operands, transB=1)
        return self.convolve(node, self.read_for(node), *operands)

    def _byte_conv(self, node: ops.Conv) -> Tensor:
        """int32 sums over inputs that are shifted to start at 0."""
        source, grid = self.graph.types[node.inputs[0]].grid, node.weight_grid
        assert source and grid
        seen, dense = node.padded_grid(source), self.is_dense(node)
        shift = 0 if ops.UINT8.holds(np.array(seen[:2])) else seen.low
        if shift:
            x = self.op("Sub", self.read_for(node), np.array(shift, np.float32))
            x = self.cast(x, _UINT8)
        else:
            x = self.read_for(node, _UINT8)
        weight = node.weight.reshape(-1, node.fan_in).T if dense else node.weight

        # Without VNNI, x86 adds pairs of uint8 x int8 products in int16, which can saturate.
        # Its uint8 x uint8 product is slower, but does not.
        if dense and 2 * (seen.high - shift) * grid.magnitude < 2**15:
            operands: list[Tensor | np.ndarray] = [self._unpacked(weight, grid, np.int8)]
        else:
            zero_points = [np.array(zero, np.uint8) for zero in (0, 128)]
            operands = [self._unpacked(weight, grid, np.uint8, zero=128), *zero_points]
        if dense:
            y = self.op("MatMulInteger", x, *operands)
        else:
            x = self.pad(x, node, node.pad_value - shift)
            y = self.op("ConvInteger", x, *operands, group=node.groups, **window(node))
        if shift:
            offsets = shift * node.weight.sum(axis=(1, 2, 3), keepdims=not dense)
            y = self.op("Add", y, (offsets if dense else offsets[..., 0]).astype(np.int32))
        return y._replace(dtype=np.dtype(np.int32))

    def _unpacked(self, weight: np.ndarray, grid: ops.Grid, dtype: type, zero: int = 0) -> Tensor:
        """`weight + zero`, stored at 1, 2, 4 or 8 bits. Runtimes unpack it once, as they load."""
        width = 1 << (grid.bits - 1).bit_length()
        if width == 8:
            stored = (weight.astype(np.int16) + zero).astype(np.uint8 if zero else np.int8)
            return self.cast(self.constant(stored), dtype)
        places = 1 << np.arange(0, 8, width, dtype=np.uint8)[:, None]
        codes = ((weight.ravel().astype(np.int16) - grid.low) // grid.step).astype(np.uint8)
        fields = np.pad(codes, (0, -len(codes) % len(places))).reshape(len(places), -1)
        packed = self.constant((fields * places).sum(axis=0, dtype=np.uint8))

        x = self.op("Div", self.cast(packed, np.int32), places.astype(np.int32))
        x = self.op("Mod", x, np.array(2**width, np.int32))
        if fields.size > weight.size:
            x = self.op("Slice", self.op("Reshape", x, int64(-1)), int64(0), int64(weight.size))
        x = self.op("Reshape", x, int64(*weight.shape))
        if grid.step > 1:
            x = self.op("Mul", x, np.array(grid.step, np.int32))
        return self.cast(self.op("Add", x, np.array(grid.low + zero, np.int32)), dtype)


def _follows_pooled_floats(graph: Graph, node: ops.Rescale) -> bool:
    """Whether it reads only a pool over float sums, where no result is exact anyway."""
    pool = graph.nodes[node.inputs[0]]
    if len(node.inputs) > 1 or not isinstance(pool, ops.Pool):
        return False
    (source,) = pool.inputs
    return isinstance(graph.nodes[source], ops.Conv) and graph.types[source].grid is None


def _own_rescale(graph: Graph, position: int) -> ops.Rescale | None:
    """The Rescale that alone reads a layer with float weights, and so can fold into it."""
    node = graph.nodes[position]
    if not isinstance(node, ops.Conv) or node.weight_grid:
        return None
    readers = [graph.nodes[i] for i in graph.consumers(position)]
    return readers[0] if len(readers) == 1 and isinstance(readers[0], ops.Rescale) else None


def _bias_for(graph: Graph, position: int) -> np.ndarray | None:
    """A Rescale's bias moves into the first of its inputs that can fold."""
    if rescale := _own_rescale(graph, position):
        first = next(i for i in rescale.inputs if _own_rescale(graph, i))
        return rescale.bias if first == position else None
    return None


def _fold_float_scales(graph: Graph) -> Graph:
    """Moves scales into float weights, as an exporter of float models does with batch-norm."""
    nodes = list(graph.nodes)
    for position, node in enumerate(graph.nodes):
        if not isinstance(node, ops.Rescale):
            continue
        scale = node.scale.copy()
        for source, factors in zip(node.inputs, scale, strict=True):
            conv = graph.nodes[source]
            if isinstance(conv, ops.Conv) and _own_rescale(graph, source):
                weight = conv.weight * factors[:, None, None, None]
                nodes[source] = conv.model_copy(update={"weight": weight})
                factors[:] = 1
        nodes[position] = node.model_copy(update={"scale": scale})
    return graph.model_copy(update={"nodes": tuple(nodes)})
