"""Element-wise arithmetic on Values, and the nodes that it finally needs."""

from dataclasses import dataclass, replace
from math import inf
from typing import Literal

import numpy as np

from lowbit_bench.errors import Infeasible, Unsupported
from lowbit_bench.graph import ops
from lowbit_bench.graph.ops import Grid, TensorType
from lowbit_bench.lowering.value import Value, graph_shape, uniform, whole


@dataclass(frozen=True)
class Quantiser:
    """code = round(x * gain + offset) on `grid`, or sign(x) if the grid is bipolar;
    the result is (code - zero) * step. Arrays hold one value, or one for each channel."""

    grid: Grid
    gain: np.ndarray
    offset: np.ndarray
    step: np.ndarray
    zero: np.ndarray


class Builder:
    def __init__(self) -> None:
        self.nodes: list[ops.Node] = []
        self.types: list[TensorType] = []
        self.label = ""  # of the layer being lowered
        self._rescales: dict[tuple[object, ...], int] = {}  # so that several readers share one

    def emit(self, node: ops.Node) -> int:
        try:
            self.types.append(node.infer(*(self.types[i] for i in node.inputs)))
        except ValueError as error:
            raise Unsupported(str(error)) from None
        self.nodes.append(node.model_copy(update={"label": self.label}))
        return len(self.nodes) - 1

    def grid(self, value: Value) -> Grid | None:
        return self.types[value.node].grid

    def plain(self, node: int, shape: tuple[int, ...]) -> Value:
        channels = self.types[node].shape[0]
        return Value.of(node, np.ones(channels), np.zeros(channels), shape)

    def as_float(self, value: Value) -> Value:
        """The value computed, as one float node with nothing pending."""
        unchanged = np.all(value.scale == 1) and not value.bias.any() and not value.clipped
        if len(value.terms) == 1 and unchanged and self.grid(value) is None:
            return value
        return self.plain(self._rescale(value, "float"), value.shape)

    def settled(self, value: Value) -> Value:
        """One node with at most a scale and a bias pending; in integers if it can stay so."""
        if len(value.terms) > 1:
            return self.as_float(value)
        if not value.clipped:
            return value
        grid, scale, bias = self.grid(value), value.scale, value.bias
        if grid and grid.magnitude < 256 and uniform(scale) and uniform(bias) and scale[0] > 0:
            bounds = np.clip((np.array([value.low, value.high]) - bias[0]) / scale[0], *grid[:2])
            if whole(bounds):
                low, high = np.rint(bounds)
                codes = replace(self.plain(value.node, value.shape), low=low, high=high)
                return Value.of(self._rounded(codes), scale, bias, value.shape)
        return self.as_float(value)

    def laid_out(self, value: Value) -> Value:
        """The value with any pending reshape done, so that its channels are PyTorch's."""
        held, wanted = self.types[value.node].shape, graph_shape(value.shape)
        if held == wanted:
            return value
        if len(value.terms) > 1:
            value = self.as_float(value)
        scale, bias = (
            np.repeat(values, held[1] * held[2]).reshape(wanted[0], -1)
            for values in (value.scale, value.bias)
        )
        if not (uniform(scale, 1) and uniform(bias, 1)):
            return self.laid_out(self.as_float(value))
        node = self.emit(ops.Reshape(inputs=(value.node,), shape=wanted))
        return replace(value, terms={node: scale[:, 0]}, bias=bias[:, 0])

    def affine(self, value: Value, factor: np.ndarray, shift: np.ndarray) -> Value:
        if uniform(factor) and uniform(shift) and factor[0] != 0:
            low, high = sorted(float(b * factor[0] + shift[0]) for b in (value.low, value.high))
            return replace(value.mapped(factor[:1], shift[:1]), low=low, high=high)
        return self.laid_out(self._unclipped(value)).mapped(factor, shift)

    def clip(self, value: Value, low: float, high: float) -> Value:
        bounds = np.clip([value.low, value.high], low, high)
        return replace(value, low=float(bounds[0]), high=float(bounds[1]))

    def add(self, left: Value, right: Value) -> Value:
        if left.shape != right.shape:
            raise Unsupported(f"it broadcasts between shapes {left.shape} and {right.shape}")
        left, right = (self.laid_out(self._unclipped(side)) for side in (left, right))
        terms = dict(left.terms)
        for node, scale in right.terms.items():
            terms[node] = terms.get(node, 0) + scale
        return Value(terms, left.bias + right.bias, left.shape)

    def quantise(self, value: Value, quantiser: Quantiser) -> Value:
        if max(quantiser.step.size, quantiser.zero.size) > 1:
            value = self.laid_out(value)
        if quantiser.grid == ops.BIPOLAR:
            node = self._sign(value)
        else:
            # A pending clip moves behind the rounding, where it merges with the grid's ends.
            ends = np.array([[value.low], [value.high]]) * quantiser.gain + quantiser.offset
            ends = np.rint(np.clip(ends, *quantiser.grid[:2]))
            if not uniform(ends, 1):
                return self.quantise(self.as_float(value), quantiser)
            codes = value.mapped(quantiser.gain, quantiser.offset)
            node = self._rounded(replace(codes, low=ends[0, 0], high=ends[1, 0]))
        step = quantiser.step
        return self.plain(node, value.shape).mapped(step, -quantiser.zero * step)

    def _unclipped(self, value: Value) -> Value:
        return self.settled(value) if value.clipped else value

    def _rounded(self, codes: Value) -> int:
        codes = replace(codes, terms={node: _snapped(s) for node, s in codes.terms.items()})
        grid = self.grid(codes)
        same = len(codes.terms) == 1 and np.all(codes.scale == 1) and np.abs(codes.bias).max() < 0.4
        if grid and same and codes.low <= grid.low and grid.high <= codes.high:
            return codes.node
        return self._rescale(codes, "round")

    def _sign(self, value: Value) -> int:
        if value.low >= 0 or value.high < 0:
            value = value.mapped(np.zeros(1), np.array([1.0 if value.low >= 0 else -1.0]))
        value = replace(value, low=-inf, high=inf)
        grid = self.grid(value)
        if grid and len(value.terms) == 1:
            # A whole threshold, found in float64, leaves no rounding to the target.
            direction = np.sign(value.scale)
            with np.errstate(divide="ignore", invalid="ignore"):
                slack = np.floor(value.bias / np.abs(value.scale) + 1e-9)
            slack = np.where(direction == 0, np.sign(value.bias), slack)
            limit = grid.magnitude + 1
            value = Value.of(value.node, direction, np.clip(slack, -limit, limit), value.shape)
        return self._rescale(value, "sign")

    def _rescale(self, value: Value, mode: Literal["float", "round", "sign"]) -> int:
        with np.errstate(over="ignore"):
            scale, bias = (np.array(v, np.float32) for v in ([*value.terms.values()], value.bias))
        require_finite(scale, bias)
        low, high = (None if np.isinf(b) else float(np.float32(b)) for b in (value.low, value.high))
        inputs = tuple(value.terms)
        key = (inputs, scale.tobytes(), bias.tobytes(), mode, low, high)
        if key not in self._rescales:
            node = ops.Rescale(inputs=inputs, scale=scale, bias=bias, mode=mode, low=low, high=high)
            self._rescales[key] = self.emit(node)
        return self._rescales[key]


def require_finite(*arrays: np.ndarray) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise Infeasible("The model has diverged: its weights or scales are not finite.")


def _snapped(scale: np.ndarray) -> np.ndarray:
    """Ratios of related float32 scales are meant as powers of two, where exact ties matter."""
    with np.errstate(divide="ignore", invalid="ignore"):
        nearest = np.sign(scale) * 2 ** np.rint(np.log2(np.abs(scale)))
    return np.where(np.isclose(scale, nearest, rtol=3e-7, atol=0), nearest, scale)
