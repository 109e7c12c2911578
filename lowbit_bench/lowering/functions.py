"""How each torch function and tensor method is lowered.

A rule takes the builder, the shape of one output sample and the call's own arguments, with a
Value in place of each tensor that depends on the model's input.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf, prod
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from lowbit_bench.errors import Unsupported
from lowbit_bench.graph import ops
from lowbit_bench.lowering import spatial
from lowbit_bench.lowering.builder import Builder, Quantiser
from lowbit_bench.lowering.quantisers import array, per_channel, read_weights
from lowbit_bench.lowering.value import Value, graph_shape

Size = tuple[int, ...]
Rule = Callable[..., Value]
RULES: dict[Any, Rule] = {}  # by function, or by the name of a tensor method
_ONE, _ZERO = np.ones(1), np.zeros(1)


def rule(*targets: Any) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(targets, function))
        return function

    return register


@rule("contiguous", "clone", "detach", "float", torch.clone)
def identity(build: Builder, out: Size, input: Value, *_: Any, **__: Any) -> Value:
    return input


@rule(F.dropout, F.dropout1d, F.dropout2d)
def dropout(
    build: Builder, out: Size, input: Value, p: float = 0.5, training: bool = True, **_: Any
) -> Value:
    if training and p:
        raise Unsupported("it stays random in eval mode; pass training=self.training")
    return input


@rule("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze")
@rule(torch.reshape, torch.flatten, torch.squeeze, torch.unsqueeze)
def reshape(build: Builder, out: Size, input: Value, *_: Any, **__: Any) -> Value:
    value = replace(input, shape=out)
    # Raw inputs are channel-major, so reshaping them at once is free.
    return build.laid_out(value) if value.node == 0 else value


@rule(operator.add, torch.add, "add", "add_")
def add(build: Builder, out: Size, input: Any, other: Any, alpha: float = 1) -> Value:
    if not isinstance(other, Value):
        return build.affine(input, _ONE, alpha * _constant(other, input))
    other = multiply(build, out, other, alpha)
    return build.add(input, other) if isinstance(input, Value) else add(build, out, other, input)


@rule(operator.sub, torch.sub, "sub", "sub_")
def subtract(build: Builder, out: Size, input: Any, other: Any, alpha: float = 1) -> Value:
    return add(build, out, input, other, -alpha)


@rule(operator.mul, torch.mul, "mul", "mul_")
def multiply(build: Builder, out: Size, input: Any, other: Any) -> Value:
    value, factor = (input, other) if isinstance(input, Value) else (other, input)
    return build.affine(value, _constant(factor, value), _ZERO)


@rule(operator.truediv, torch.div, "div", "div_")
def divide(build: Builder, out: Size, input: Value, other: Any) -> Value:
    divisor = _constant(other, input)
    return build.affine(input, 1 / divisor, _ZERO)


@rule(operator.neg, torch.neg, "neg")
def negate(build: Builder, out: Size, input: Value) -> Value:
    return multiply(build, out, input, -1)


@rule(torch.clamp, torch.clip, "clamp", "clamp_", "clip")
def clamp(build: Builder, out: Size, input: Value, min: Any = None, max: Any = None) -> Value:
    return build.clip(
        input, -inf if min is None else float(min), inf if max is None else float(max)
    )


@rule(F.relu, torch.relu, torch.relu_, "relu", "relu_")
def relu(build: Builder, out: Size, input: Value, inplace: bool = False) -> Value:
    return build.clip(input, 0, inf)


@rule(F.relu6)
def relu6(build: Builder, out: Size, input: Value, inplace: bool = False) -> Value:
    return build.clip(input, 0, 6)


@rule(F.hardtanh)
def hardtanh(
    build: Builder, out: Size, input: Value, min_val: float = -1, max_val: float = 1, **_: Any
) -> Value:
    return build.clip(input, min_val, max_val)


@rule(torch.sign, "sign")
def sign(build: Builder, out: Size, input: Value) -> Value:
    """torch's sign(0) is 0, unlike Brevitas's: it is the mean of sign(x) and -sign(-x)."""
    bipolar = Quantiser(ops.BIPOLAR, _ONE, _ZERO, _ONE / 2, _ZERO)
    up, down = (build.quantise(x, bipolar) for x in (input, negate(build, out, input)))
    ternary = Quantiser(ops.TERNARY, _ONE, _ZERO, _ONE, _ZERO)
    return build.quantise(subtract(build, out, up, down), ternary)


@rule(F.batch_norm)
def batch_norm(
    build: Builder,
    out: Size,
    input: Value,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    if training or running_mean is None:
        raise Unsupported("it uses the statistics of each batch")
    factor = (1 if weight is None else array(weight)) / np.sqrt(array(running_var) + eps)
    shift = (0 if bias is None else array(bias)) - array(running_mean) * factor
    return build.affine(input, factor, shift)


@rule(F.linear)
def linear(build: Builder, out: Size, input: Value, weight: Any, bias: Any = None) -> Value:
    return _biased(spatial.dense(build, input, read_weights(weight)), bias)


@rule(F.conv1d, F.conv2d)
def conv(
    build: Builder,
    out: Size,
    input: Value,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Value:
    weights = read_weights(weight)
    window = _window(input, out, weights.codes.shape[2:], stride, padding, dilation)
    codes = weights.codes.reshape(*weights.codes.shape[:2], *window["kernel"])
    sums = spatial.conv(
        build, build.laid_out(input), replace(weights, codes=codes), window, groups, out
    )
    return _biased(sums, bias)


@rule(F.max_pool1d, F.max_pool2d, torch.max_pool1d, torch.max_pool2d)
def max_pool(
    build: Builder,
    out: Size,
    input: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Value:
    window = _window(input, out, kernel_size, stride or kernel_size, padding, dilation)
    return spatial.max_pool(build, input, window, out)


@rule(F.avg_pool1d, F.avg_pool2d)
def avg_pool(
    build: Builder,
    out: Size,
    input: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    window = _window(input, out, kernel_size, stride or kernel_size, padding)
    top, left, bottom, right = window["padding"]
    uneven = bottom > top or right > left or (any(window["padding"]) and not count_include_pad)
    if uneven and not divisor_override:
        raise Unsupported("its windows at the border average fewer values")
    divisor = divisor_override or prod(window["kernel"])
    return spatial.average_pool(build, input, window, divisor, out)


@rule(F.adaptive_avg_pool1d, F.adaptive_avg_pool2d)
def adaptive_avg_pool(build: Builder, out: Size, input: Value, *_: Any, **__: Any) -> Value:
    return avg_pool(build, out, input, _ratio(input.shape, out))


@rule(F.adaptive_max_pool1d, F.adaptive_max_pool2d)
def adaptive_max_pool(build: Builder, out: Size, input: Value, *_: Any, **__: Any) -> Value:
    return max_pool(build, out, input, _ratio(input.shape, out))


@rule(torch.mean, "mean")
def mean(build: Builder, out: Size, input: Value, dim: Any, keepdim: bool = False) -> Value:
    return replace(adaptive_avg_pool(build, _reduced(input, dim), input), shape=out)


@rule(torch.amax, "amax")
def amax(build: Builder, out: Size, input: Value, dim: Any, keepdim: bool = False) -> Value:
    return replace(adaptive_max_pool(build, _reduced(input, dim), input), shape=out)


@rule(torch.cat, torch.concat)
def concat(build: Builder, out: Size, tensors: Sequence[Any], dim: int = 0) -> Value:
    if dim % (len(out) + 1) != 1 or not all(isinstance(part, Value) for part in tensors):
        raise Unsupported("only activations can be joined, and only along the channels")
    return spatial.concat(build, list(tensors), out)


@rule(F.interpolate)
def interpolate(build: Builder, out: Size, input: Value, mode: str = "nearest", **_: Any) -> Value:
    if not mode.startswith("nearest"):
        raise Unsupported(f"its mode is {mode!r}, not 'nearest'")
    return spatial.upsample(build, input, _ratio(out, input.shape), out)


def _constant(operand: Any, value: Value) -> np.ndarray:
    if isinstance(operand, Value):
        raise Unsupported("it multiplies or divides by an activation")
    values = per_channel(operand, len(value.shape) + 1, 1)
    if len(values) not in (1, value.shape[0]):
        raise Unsupported("it broadcasts an activation against a larger constant")
    return values


def _biased(value: Value, bias: Any) -> Value:
    return value if bias is None else value.mapped(_ONE, array(bias))


def _ratio(large: Size, small: Size) -> tuple[int, int]:
    (_, height, width), (_, rows, columns) = graph_shape(large), graph_shape(small)
    if height % rows or width % columns:
        raise Unsupported(f"{large[1:]} is not a whole multiple of {small[1:]}")
    return height // rows, width // columns


def _reduced(value: Value, dim: Any) -> Size:
    axes = {axis % (len(value.shape) + 1) - 1 for axis in np.atleast_1d(dim)}
    if min(axes) < 1:
        raise Unsupported("it reduces over the batch or the channels")
    return tuple(1 if axis in axes else n for axis, n in enumerate(value.shape))


def _window(
    value: Value, out: Size, kernel: Any, stride: Any, padding: Any, dilation: Any = 1
) -> spatial.Window:
    """Far-side padding follows from the output's size, which also covers `ceil_mode`."""
    if len(value.shape) not in (2, 3):
        raise Unsupported(f"its input has shape {value.shape}")

    def pair(sizes: Any, unit: int) -> np.ndarray:
        given = np.broadcast_to(sizes, 2)
        return np.array([unit, given[1]]) if len(value.shape) == 2 else given

    kernel, stride, dilation = pair(kernel, 1), pair(stride, 1), pair(dilation, 1)
    covered = (np.array(graph_shape(out)[1:]) - 1) * stride + dilation * (kernel - 1) + 1
    total = np.maximum(covered - graph_shape(value.shape)[1:], 0)
    near = total // 2 if isinstance(padding, str) else pair(padding, 0)
    fields = {"kernel": kernel, "stride": stride, "dilation": dilation}
    fields["padding"] = np.concatenate([near, np.maximum(total - near, 0)])
    return {name: tuple(map(int, sizes)) for name, sizes in fields.items()}
