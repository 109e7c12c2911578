"""Layers that mix positions or channels, kept in integers wherever that is exact."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from lowbit_bench.errors import Unsupported
from lowbit_bench.graph import ops
from lowbit_bench.graph.ops import Grid
from lowbit_bench.lowering.builder import Builder
from lowbit_bench.lowering.value import Value, uniform, whole

Window = dict[str, Any]  # the fields of ops.Window


@dataclass(frozen=True)
class Weights:
    """(codes + offset) * step, with one offset and step for each output channel."""

    codes: np.ndarray
    grid: Grid | None
    step: np.ndarray
    offset: np.ndarray


def dense(build: Builder, value: Value, weights: Weights) -> Value:
    if len(value.shape) != 1:
        raise Unsupported(f"its input has shape {value.shape}; flatten it first")
    # The kernel covers the tensor as it was before any flatten, which then costs nothing.
    held = build.types[value.node].shape
    weights = replace(weights, codes=weights.codes.reshape(-1, *held))
    return conv(build, value, weights, {"kernel": held[1:]}, 1, (len(weights.codes),))


def conv(
    build: Builder,
    value: Value,
    weights: Weights,
    window: Window,
    groups: int,
    shape: tuple[int, ...],
) -> Value:
    value = build.settled(value)
    parts = _branches(build, value)
    if weights.grid and groups == 1 and len(parts) > 1 and not uniform(value.scale):
        # Each concatenated branch has its own scale, so each gets its own integer sum.
        ends = np.cumsum([len(part.bias) for part in parts])[:-1]
        sums = [
            conv(build, part, replace(weights, codes=codes), window, 1, shape)
            for part, codes in zip(parts, np.split(weights.codes, ends, axis=1), strict=True)
        ]
        return reduce(build.add, sums)

    pad_value = _integer_pad_value(build, value, window)
    grid = build.grid(value)
    seen = grid and pad_value is not None and grid.including(pad_value)
    exact = weights.grid and uniform(value.scale.reshape(groups, -1), 1)
    too_wide = not seen or seen.high - seen.low > 255
    if not (exact and seen) or (too_wide and pad_value):
        value, pad_value = build.as_float(value), 0
    elif too_wide:  # such as pooled sums; unscaled, their float sums are still exact up to 2^24
        codes = build.as_float(build.plain(value.node, value.shape))
        value = replace(value, terms={codes.node: value.scale})

    def product(codes: np.ndarray, grid: Grid | None, step: np.ndarray) -> Value:
        node = ops.Conv(
            inputs=(value.node,),
            weight=codes.astype(np.int8 if grid else np.float32),
            weight_grid=grid,
            groups=groups,
            pad_value=pad_value or 0,
            **window,
        )
        scale, bias = (
            v.reshape(groups, -1).repeat(len(codes) // groups, axis=0)
            for v in (value.scale, value.bias)
        )
        constant = (codes.sum(axis=(2, 3)) * bias).sum(axis=1)
        return Value.of(build.emit(node), step * scale[:, 0], step * constant, shape)

    result = product(weights.codes, weights.grid, weights.step)
    if weights.offset.any():  # a zero-point adds a multiple of the inputs' plain sum
        ones = np.ones_like(weights.codes)
        result = build.add(result, product(ones, ops.BIPOLAR, weights.step * weights.offset))
    return result


def max_pool(build: Builder, value: Value, window: Window, shape: tuple[int, ...]) -> Value:
    value = build.laid_out(value)
    if len(value.terms) > 1 or (value.scale < 0).any():
        value = build.as_float(value)
    parts = _branches(build, value)
    if len(parts) > 1:  # keeps the branches visible to the next convolution
        pools = [max_pool(build, part, window, (len(part.bias), *shape[1:])) for part in parts]
        return replace(concat(build, pools, shape), low=value.low, high=value.high)
    # What is pending never falls as its input rises, so it can wait until after the pooling.
    node = build.emit(ops.Pool(inputs=(value.node,), mode="max", **window))
    return replace(value, terms={node: value.scale}, shape=shape)


def average_pool(
    build: Builder, value: Value, window: Window, divisor: int, shape: tuple[int, ...]
) -> Value:
    value = build.settled(build.laid_out(value))
    pad_value = _integer_pad_value(build, value, window)
    if pad_value is None:
        value, pad_value = build.as_float(value), 0
    node = build.emit(ops.Pool(inputs=(value.node,), mode="sum", pad_value=pad_value, **window))
    taps = np.prod(window["kernel"])
    return Value.of(node, value.scale / divisor, value.bias * taps / divisor, shape)


def concat(build: Builder, values: list[Value], shape: tuple[int, ...]) -> Value:
    values = [build.settled(build.laid_out(value)) for value in values]
    if not all(build.grid(value) for value in values):
        values = [build.as_float(value) if build.grid(value) else value for value in values]
    node = build.emit(ops.Concat(inputs=tuple(value.node for value in values)))
    scale = np.concatenate([value.scale for value in values])
    return Value.of(node, scale, np.concatenate([value.bias for value in values]), shape)


def upsample(build: Builder, value: Value, factor: ops.Pair, shape: tuple[int, ...]) -> Value:
    value = build.settled(build.laid_out(value))
    node = build.emit(ops.Upsample(inputs=(value.node,), factor=factor))
    return Value.of(node, value.scale, value.bias, shape)


def _branches(build: Builder, value: Value) -> list[Value]:
    """The unclipped parts that a value was concatenated from, or the value alone."""
    node = build.nodes[value.node]
    if not isinstance(node, ops.Concat):
        return [value]
    shapes = [build.types[source].shape for source in node.inputs]
    ends = np.cumsum([shape[0] for shape in shapes])[:-1]
    pieces = (node.inputs, np.split(value.scale, ends), np.split(value.bias, ends), shapes)
    return [Value.of(*piece) for piece in zip(*pieces, strict=True)]


def _integer_pad_value(build: Builder, value: Value, window: Window) -> int | None:
    """The code that stands for PyTorch's zero padding in every channel, if there is one."""
    if not any(window.get("padding", ())) or not value.bias.any():
        return 0
    if build.grid(value) is None or not value.scale.all():
        return None
    zero = -value.bias / value.scale
    return int(np.rint(zero[0])) if whole(zero) and uniform(np.rint(zero)) else None
