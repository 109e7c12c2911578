"""The graph as QONNX: float nodes, with quantiser nodes that state the true bit-widths."""

from itertools import count

import numpy as np
import onnx
from onnx import helper

from lowbit_bench.export.onnx_builder import INPUT, Builder, Tensor
from lowbit_bench.graph import Graph, ops

_DOMAIN = "qonnx.custom_op.general"
_ONE, _ZERO = np.array(1, np.float32), np.array(0, np.float32)


def to_qonnx(graph: Graph) -> onnx.ModelProto:
    """Takes one raw sample as float32, since QONNX's tools want every shape fixed."""
    model = _Quantised(graph).model(np.float32, batch=1)
    model.graph.value_info.extend(_all_shapes(model))
    model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    return model


class _Quantised(Builder):
    def input(self) -> Tensor:
        x, grid = Tensor(INPUT, np.dtype(np.float32)), self.graph.types[0].grid
        return self.round(x, grid) if grid else x

    def sign(self, x: Tensor) -> Tensor:
        return self.op("BipolarQuant", x, _ONE, domain=_DOMAIN)

    def round(self, x: Tensor, grid: ops.Grid) -> Tensor:
        bits, narrow, span = _smallest_type(grid)
        if span != grid:
            x = self.clip(x, grid.low, grid.high)
        options = {"signed": int(span.low < 0), "narrow": int(narrow), "rounding_mode": "ROUND"}
        width = np.array(bits, np.float32)
        return self.op("Quant", x, _ONE, _ZERO, width, domain=_DOMAIN, **options)

    def bit_planes(self, node: ops.BitPlanes) -> Tensor:
        return self.sign(super().bit_planes(node))

    def conv(self, position: int, node: ops.Conv) -> Tensor:
        dense, grid = self.is_dense(node), node.weight_grid
        values = node.weight.reshape(-1, node.fan_in).T if dense else node.weight
        weight = self.constant(values.astype(np.float32))
        if grid == ops.BIPOLAR:
            weight = self.sign(weight)
        elif grid:
            weight = self.round(weight, _smallest_type(grid)[2])
        if dense:
            return self.op("MatMul", self.read_for(node), weight)
        return self.convolve(node, self.read_for(node), weight)


def _smallest_type(grid: ops.Grid) -> tuple[int, bool, ops.Grid]:
    """The bits, the narrow flag and the range of the smallest Quant that holds the grid."""
    signed = grid.low < 0
    for bits in count(1 + signed):  # QONNX reads one signed bit as bipolar
        half = 2 ** (bits - 1)
        full = ops.Grid(-half, half - 1) if signed else ops.Grid(0, 2 * half - 1)
        narrow = ops.Grid(1 - half, half - 1) if signed else ops.Grid(0, 2 * half - 2)
        if full.holds(np.array(grid[:2])):
            break
    return (bits, True, narrow) if grid == narrow else (bits, False, full)


def _all_shapes(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The executor needs each tensor's shape. ONNX can infer those if quantisers are Identity."""
    plain = onnx.ModelProto()
    plain.CopyFrom(model)
    for node in plain.graph.node:
        if node.domain == _DOMAIN:
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output))
    inferred = onnx.shape_inference.infer_shapes(plain, strict_mode=True).graph
    return [
        *inferred.value_info,
        *(helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in inferred.initializer),
    ]
