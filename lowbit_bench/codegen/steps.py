"""Each kind of step that a model runs, as the body of a C function and its constant data."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowbit_bench.codegen import access, weights
from lowbit_bench.codegen.epilogue import Epilogue, Raw, Sink
from lowbit_bench.codegen.isa import Isa
from lowbit_bench.codegen.matmul import MatMul
from lowbit_bench.codegen.memory import Buffer, Constants, Tensor
from lowbit_bench.codegen.templates import render
from lowbit_bench.graph.ops import Conv, Grid, Pair, Pool


@dataclass(frozen=True)
class Step:
    kind: str
    body: str  # reads its constants at w, and the tensors below by name; writes y
    inputs: dict[str, Tensor]
    output: Tensor
    constants: Constants = field(default_factory=Constants)
    scratch: Buffer | None = None


def matmul(node: Conv, x: Tensor, grid: Grid | None, pool: Pair, sink: Sink, isa: Isa) -> Step:
    """A convolution or dense layer, and the largest of each `pool` of its outputs."""
    seen = node.padded_grid(grid) if grid and node.weight_grid else None
    layer = MatMul(node, x, seen, sink.output.pixels, pool, isa)
    constants = Constants()
    constants.append(weights.panels(layer.rows, node.groups, layer.block))
    scratch = Buffer(layer.scratch_bytes) if layer.gathers else None
    return _step("matmul", x, sink, layer.raw, isa, constants, scratch=scratch, m=layer, node=node)


def window(node: Conv | Pool, x: Tensor, result: Grid | None, sink: Sink, isa: Isa) -> Step:
    """Pooling and depthwise convolutions, in which each channel keeps to its own lane."""
    constants, block, rows = Constants(), _block(isa), np.empty((0, 0))
    if isinstance(node, Conv):
        rows = node.weight.reshape(len(node.weight), -1)
        if node.weight_grid:
            rows = weights.byte_rows(
                np.pad(rows, [(0, 0), (0, -node.fan_in % 4)]), node.weight_grid
            )
        constants.append(weights.panels(rows, 1, block))
    fields = {"node": node, "result": result, "block": block, "row_count": rows.shape[1]}
    return _step("window", x, sink, _raw(result), isa, constants, scratch=None, **fields)


def copy(
    x: Tensor, grid: Grid | None, sink: Sink, isa: Isa, factor: Pair = (1, 1), start: int = 0
) -> Step:
    """Changes a format, rescales, upsamples by `factor`, or fills channels from `start` on."""
    fields = {"factor": factor, "start": start, "block": _block(isa)}
    return _step("copy", x, sink, _raw(grid), isa, Constants(), scratch=None, **fields)


def transpose(x: Tensor, y: Tensor) -> Step:
    """A reshape in PyTorch's channel-major order, between our channel-last tensors."""
    return Step("transpose", render("transpose.c.j2", x=x, y=y), {"x0": x}, y)


def _step(
    kind: str,
    x: Tensor,
    sink: Sink,
    raw: Raw,
    isa: Isa,
    constants: Constants,
    scratch: Buffer | None,
    **fields: Any,
) -> Step:
    body = render(
        f"{kind}.c.j2",
        x=x,
        y=sink.output,
        lanes=isa.lanes,
        finish=Epilogue(sink, raw, constants, isa.lanes),
        access=access,
        weights=weights,
        **fields,
    )
    return Step(kind, body, {"x0": x, **sink.others}, sink.output, constants, scratch)


def _raw(grid: Grid | None) -> Raw:
    return Raw(grid.magnitude if grid else None)


def _block(isa: Isa) -> int:
    return math.lcm(2 * isa.lanes, 8)
