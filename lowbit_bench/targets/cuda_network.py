"""The graph as torch operations with int8 matrix products, on a GPU or on the CPU."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lowbit_bench.graph import Graph, ops

Step = Callable[..., Tensor]

# On CUDA, torch._int_mm wants over 16 rows, and other sizes in multiples of 8. cuBLASLt takes
# more cases if the left side is row-major, the right side column-major and all sizes are rounder.
_ROW_MULTIPLE = 32
_COLUMN_MULTIPLE = 16


class Network:
    """A call neither reads a value back nor uploads one, so a CUDA graph can capture it."""

    def __init__(self, graph: Graph, device: torch.device) -> None:
        self.graph, self.device = graph, device
        self.size_bytes = 0  # of the constants on the device
        self._steps = [self._step(node) for node in graph.nodes]
        self._last_reader = {i: at for at, node in enumerate(graph.nodes) for i in node.inputs}

    def __call__(self, raw: Tensor) -> Tensor:
        graph = self.graph
        values: dict[int, Tensor] = {}
        for position, (node, step) in enumerate(zip(graph.nodes, self._steps, strict=True)):
            result = step(*([values[i] for i in node.inputs] or [raw]))
            values[position] = result.to(_dtype(graph.types[position].grid))
            for source in {i for i in node.inputs if self._last_reader[i] == position}:
                del values[source]
        return values[len(graph.nodes) - 1].reshape(len(raw), *graph.output_shape)

    def _constant(self, values: np.ndarray, dtype: torch.dtype) -> Tensor:
        tensor = torch.tensor(values, dtype=dtype, device=self.device)
        self.size_bytes += tensor.nbytes
        return tensor

    def _step(self, node: ops.Node) -> Step:
        match node:
            case ops.Input() | ops.Reshape():
                return lambda x: x.reshape(len(x), *node.shape)
            case ops.Conv():
                grid = self.graph.types[node.inputs[0]].grid
                if grid is None or node.weight_grid is None:
                    return self._float_conv(node)
                if node.groups > 1 and node.weight.shape[1] == 1:
                    return self._depthwise_conv(node)
                return self._matrix_conv(node, node.padded_grid(grid))
            case ops.Pool(mode="max"):
                return lambda x: _windows(node, x, _lowest(x.dtype)).amax((4, 5))
            case ops.Pool():
                return lambda x: _windows(node, _wide(x), node.pad_value).sum((4, 5))
            case ops.Rescale():
                return self._rescale(node)
            case ops.Concat():
                return lambda *inputs: torch.cat(inputs, 1)
            case ops.Upsample():
                return lambda x: _upsample(x, *node.factor)
            case ops.BitPlanes():
                bits = self._constant(np.arange(8).reshape(8, 1, 1), torch.int32)
                return lambda x: ((x[:, :, None] >> bits & 1) * 2 - 1).flatten(1, 2)

    def _rescale(self, node: ops.Rescale) -> Step:
        scales = list(self._constant(node.scale[..., None, None], torch.float32))
        bias = self._constant(node.bias[:, None, None], torch.float32)

        def step(*inputs: Tensor) -> Tensor:
            y = bias
            for x, scale in zip(inputs, scales, strict=True):
                y = y + x * scale  # two kernels: a fused multiply-add would round differently
            if node.mode == "sign":
                return (y >= 0).to(torch.int8).mul_(2).sub_(1)
            if node.low is not None or node.high is not None:
                y = y.clamp_(node.low, node.high)
            return y.round_() if node.mode == "round" else y

        return step

    def _float_conv(self, node: ops.Conv) -> Step:
        weight = self._constant(node.weight, torch.float32)

        def step(x: Tensor) -> Tensor:
            x = _padded(node, x.float(), node.pad_value)
            # By default cuDNN keeps only 10 bits of each float32.
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                return F.conv2d(x, weight, None, node.stride, 0, node.dilation, node.groups)

        return step

    def _depthwise_conv(self, node: ops.Conv) -> Step:
        """One channel gives too little to sum for a matrix product to pay."""
        weight = self._constant(
            node.weight.reshape(node.groups, -1, 1, 1, *node.kernel), torch.int8
        )

        def step(x: Tensor) -> Tensor:
            products = _windows(node, _wide(x), node.pad_value)[:, :, None] * weight
            return products.sum((5, 6), dtype=torch.int32).flatten(1, 2)

        return step

    def _matrix_conv(self, node: ops.Conv, seen: ops.Grid) -> Step:
        """Each window is a row. Inputs move into int8's range, and the sums move back."""
        outputs = len(node.weight)
        shift = 0 if _dtype(seen) == torch.int8 else seen.low + 128
        weight = self._constant(_weight_matrix(node), torch.int8)
        sums_of_shift = shift * node.weight.sum(axis=(1, 2, 3))
        offsets = self._constant(sums_of_shift, torch.int32) if shift else None

        def step(x: Tensor) -> Tensor:
            x = (_wide(x) - shift if shift else x).to(torch.int8)
            windows = _windows(node, x, node.pad_value - shift).permute(0, 2, 3, 4, 5, 1)
            places, count = windows.shape[:3], math.prod(windows.shape[:3])
            rows = windows.reshape(count, -1)
            margins = (0, weight.shape[1] - rows.shape[1], 0, -count % _ROW_MULTIPLE)
            rows = F.pad(rows, margins) if any(margins) else rows
            sums = torch._int_mm(rows.contiguous(), weight.t())[:count, :outputs]
            if offsets is not None:
                sums = sums + offsets
            return sums.reshape(*places, outputs).permute(0, 3, 1, 2)

        return step


def _weight_matrix(node: ops.Conv) -> np.ndarray:
    """A row for each output, over (kernel, all channels): zero outside the output's group."""
    outputs, per_group = node.weight.shape[:2]
    full = np.zeros(
        (node.groups, outputs // node.groups, *node.kernel, node.groups, per_group), "i1"
    )
    for group, weight in enumerate(np.split(node.weight, node.groups)):
        full[group, ..., group, :] = weight.transpose(0, 2, 3, 1)
    matrix = full.reshape(outputs, -1)
    return np.pad(matrix, [(0, -size % _COLUMN_MULTIPLE) for size in matrix.shape])


def _padded(node: ops.Window, x: Tensor, fill: float) -> Tensor:
    top, left, bottom, right = node.padding
    return F.pad(x, (left, right, top, bottom), value=fill) if any(node.padding) else x


def _windows(node: ops.Window, x: Tensor, fill: float) -> Tensor:
    """A view of shape (samples, channels, height, width, *kernel)."""
    x = _padded(node, x, fill)
    for axis, size, stride, gap in zip(
        (2, 3), node.kernel, node.stride, node.dilation, strict=True
    ):
        x = x.unfold(axis, gap * (size - 1) + 1, stride)[..., ::gap]
    return x


def _upsample(x: Tensor, down: int, across: int) -> Tensor:
    return x[:, :, :, None, :, None].expand(-1, -1, -1, down, -1, across).flatten(4).flatten(2, 3)


def _dtype(grid: ops.Grid | None) -> torch.dtype:
    if grid is None:
        return torch.float32
    return torch.int8 if grid.low >= -128 and grid.high <= 127 else torch.int32


def _wide(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.int()


def _lowest(dtype: torch.dtype) -> float:
    return -math.inf if dtype.is_floating_point else torch.iinfo(dtype).min
