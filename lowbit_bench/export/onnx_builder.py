"""What the ONNX and QONNX exports share: every op of the graph, in standard ONNX nodes."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from lowbit_bench.graph import Graph, ops

OPSET = 17
INPUT, OUTPUT = "input", "scores"
EXACT_IN_FLOAT32 = 2**24


class Tensor(NamedTuple):
    name: str
    dtype: np.dtype
    shape: tuple[int, ...] = ()  # of one sample; tracked only between the graph's nodes


class Builder(ABC):
    """Integers travel as floats, which every ONNX op takes. Reshapes and casts wait for a reader.

    Subclasses say how weights are stored, how sums are made and how values are quantised.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.values: list[Tensor] = []  # one for each node of the graph

    @abstractmethod
    def input(self) -> Tensor: ...

    @abstractmethod
    def conv(self, position: int, node: ops.Conv) -> Tensor: ...

    @abstractmethod
    def sign(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def round(self, x: Tensor, grid: ops.Grid) -> Tensor:
        """Clips to the grid, and rounds half to even."""

    def model(self, input_dtype: DTypeLike, batch: int | str) -> onnx.ModelProto:
        graph = self.graph
        for position, node in enumerate(graph.nodes):
            self.values.append(self._convert(position, node))
        scores = self.read(len(graph.nodes) - 1, graph.output_shape)
        last = self.nodes[-1] if self.nodes else None
        if last is None or last.output[0] != scores.name:
            self.op("Identity", scores)
        self.nodes[-1].output[0] = OUTPUT
        ends = [
            [helper.make_tensor_value_info(name, onnx_type(dtype), (batch, *shape))]
            for name, dtype, shape in (
                (INPUT, input_dtype, graph.input_shape),
                (OUTPUT, np.dtype(np.float32), graph.output_shape),
            )
        ]
        model = helper.make_model_gen_version(
            helper.make_graph(self.nodes, "model", ends[0], ends[1], self.constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="lowbit-bench",
        )
        set_classes(model, graph.classes)
        return model

    def op(self, kind: str, x: Tensor, *others: Tensor | np.ndarray, **attributes: Any) -> Tensor:
        """Adds a node. Its result is taken to be of the type and shape of `x`."""
        inputs = [t if isinstance(t, Tensor) else self.constant(t) for t in (x, *others)]
        name = f"{kind}_{len(self.nodes)}"
        node = helper.make_node(kind, [t.name for t in inputs], [name], name, **attributes)
        self.nodes.append(node)
        return x._replace(name=name)

    def constant(self, values: np.ndarray) -> Tensor:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(values, name))
        return Tensor(name, values.dtype)

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        if x.dtype == dtype:
            return x
        return self.op("Cast", x, to=onnx_type(dtype))._replace(dtype=np.dtype(dtype))

    def read(
        self, position: int, shape: tuple[int, ...] | None = None, dtype: DTypeLike = np.float32
    ) -> Tensor:
        """A node's output under `shape` (default: channels, height, width)."""
        x, shape = self.cast(self.values[position], dtype), shape or self.shape(position)
        if x.shape != shape:
            x = self.op("Reshape", x, int64(0, *shape))
        return x._replace(shape=shape)

    def shape(self, position: int) -> tuple[int, ...]:
        return self.graph.types[position].shape

    def is_dense(self, node: ops.Conv) -> bool:
        whole = node.kernel == self.shape(node.inputs[0])[1:]
        return whole and node.groups == 1 and not any(node.padding)

    def read_for(self, node: ops.Conv, dtype: DTypeLike = np.float32) -> Tensor:
        return self.read(node.inputs[0], (node.fan_in,) if self.is_dense(node) else None, dtype)

    def convolve(self, node: ops.Conv, x: Tensor, *weights: Tensor | np.ndarray) -> Tensor:
        pads = node.padding
        if node.pad_value:
            x, pads = self.pad(x, node, node.pad_value), (0, 0, 0, 0)
        return self.op("Conv", x, *weights, pads=pads, group=node.groups, **window(node))

    def pad(self, x: Tensor, node: ops.Window, value: float) -> Tensor:
        if not any(node.padding):
            return x
        top, left, bottom, right = node.padding
        pads = int64(0, 0, top, left, 0, 0, bottom, right)
        return self.op("Pad", x, pads, np.array(value, x.dtype))

    def clip(self, x: Tensor, low: float | None, high: float | None) -> Tensor:
        if high is None and low in (None, 0):
            return x if low is None else self.op("Relu", x)
        bounds = (-math.inf if low is None else low, math.inf if high is None else high)
        return self.op("Clip", x, *(np.array(bound, np.float32) for bound in bounds))

    def rescale(self, position: int, node: ops.Rescale) -> Tensor:
        shape = self.shape(position)
        shape = shape[:1] if shape[1:] == (1, 1) else shape

        def per_channel(values: np.ndarray) -> np.ndarray:
            uniform = (values == values[0]).all()
            return np.array(values[0]) if uniform else values.reshape(-1, *[1] * (len(shape) - 1))

        terms = []
        for source, scale in zip(node.inputs, node.scale, strict=True):
            x = self.read(source, shape)
            terms.append(x if (scale == 1).all() else self.op("Mul", x, per_channel(scale)))
        y = self.op("Add", terms[0], per_channel(node.bias)) if node.bias.any() else terms[0]
        for term in terms[1:]:
            y = self.op("Add", y, term)
        grid = self.graph.types[position].grid
        if grid is None:
            return self.clip(y, node.low, node.high)
        return self.sign(y) if node.mode == "sign" else self.round(y, grid)

    def bit_planes(self, node: ops.BitPlanes) -> Tensor:
        bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
        table = self.cast(self.constant(bits.astype(np.int8) * 2 - 1), np.float32)
        shape = self.shape(node.inputs[0])
        planes = self.op("Gather", table, self.read(node.inputs[0], dtype=np.int32))
        if shape[1:] != (1, 1):
            planes = self.op("Transpose", planes, perm=(0, 1, 4, 2, 3))
        return planes._replace(shape=(*shape, 8))  # five axes, so that any reader reshapes it

    def _convert(self, position: int, node: ops.Node) -> Tensor:
        shape, grid = self.graph.types[position]
        dtype = np.float64 if grid and grid.magnitude > EXACT_IN_FLOAT32 else np.float32
        match node:
            case ops.Input():
                return self.input()._replace(shape=self.graph.input_shape)
            case ops.Reshape():
                return self.values[node.inputs[0]]
            case ops.Rescale():
                return self.rescale(position, node)
            case ops.BitPlanes():
                return self.bit_planes(node)
            case ops.Conv():
                y = self.conv(position, node)
                return y._replace(shape=shape[:1] if self.is_dense(node) else shape)
            case ops.Pool(mode="max"):
                y = self._max_pool(node, self.read(node.inputs[0], dtype=dtype))
            case ops.Pool():
                y = self._sum_pool(node, self.read(node.inputs[0], dtype=dtype), position)
            case ops.Concat():
                y = self.op("Concat", *(self.read(i, dtype=dtype) for i in node.inputs), axis=1)
            case ops.Upsample():
                y = self._upsample(node, self.read(node.inputs[0], dtype=dtype))
        return y._replace(shape=shape)

    def _max_pool(self, node: ops.Pool, x: Tensor) -> Tensor:
        pads = node.padding
        if any(pad >= size for pad, size in zip(pads, node.kernel * 2, strict=True)):
            x, pads = self.pad(x, node, -math.inf), (0, 0, 0, 0)  # ONNX Runtime refuses such pads
        return self.op("MaxPool", x, pads=pads, **window(node))

    def _sum_pool(self, node: ops.Pool, x: Tensor, position: int) -> Tensor:
        (_, *size), grid = self.graph.types[position]
        whole = node.kernel == x.shape[1:] and not any(node.padding)
        if grid is None and node.dilation == (1, 1):
            if whole:
                mean = self.op("GlobalAveragePool", x)
            else:
                x = self.pad(x, node, 0)
                mean = self.op("AveragePool", x, kernel_shape=node.kernel, strides=node.stride)
            return self.op("Mul", mean, np.array(math.prod(node.kernel), np.float32))
        if whole:
            return self.op("ReduceSum", x, int64(2, 3))
        # ONNX has no pool that sums, and an average is not exact.
        x, taps = self.pad(x, node, node.pad_value), []
        for tap in np.ndindex(node.kernel):
            start = int64(*tap) * node.dilation
            end = start + (int64(*size) - 1) * node.stride + 1
            taps.append(self.op("Slice", x, start, end, int64(2, 3), int64(*node.stride)))
        return self.op("Sum", *taps)

    def _upsample(self, node: ops.Upsample, x: Tensor) -> Tensor:
        if x.dtype == np.float32:
            scales = np.array([1, 1, *node.factor], np.float32)
            no_region = np.zeros(0, np.float32)
            rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return self.op("Resize", x, no_region, scales, **rule)
        for axis, size, factor in zip((2, 3), x.shape[1:], node.factor, strict=True):
            x = self.op("Gather", x, np.arange(size).repeat(factor), axis=axis)  # takes float64
        return x


def window(node: ops.Window) -> dict[str, Any]:
    return {"kernel_shape": node.kernel, "strides": node.stride, "dilations": node.dilation}


def int64(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def onnx_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def set_classes(model: onnx.ModelProto, classes: Sequence[str]) -> None:
    model.metadata_props.add(key="classes", value=json.dumps(list(classes)))
