"""Reads Brevitas's quantisers by what they do, not by their class, so custom ones work too."""

from typing import Any

import numpy as np
import torch
from brevitas.quant_tensor import IntQuantTensor, QuantTensor
from torch import nn

from lowbit_bench.errors import Unsupported
from lowbit_bench.graph.ops import BIPOLAR, TERNARY, Grid
from lowbit_bench.lowering.builder import Quantiser, require_finite
from lowbit_bench.lowering.spatial import Weights

# Rounding down or up is rounding to nearest after this shift; the margin settles exact integers.
_HALF = 0.5 - 2**-15
_ROUNDING_SHIFTS = {"ROUND": 0.0, "FLOOR": -_HALF, "CEIL": _HALF}


def array(tensor: Any) -> np.ndarray:
    """A number, tensor or QuantTensor in float64."""
    plain = tensor.value if isinstance(tensor, QuantTensor) else tensor
    return torch.as_tensor(plain, dtype=torch.float64).detach().cpu().numpy()


def per_channel(tensor: Any, rank: int, axis: int) -> np.ndarray:
    """What broadcasts against a tensor of `rank` dimensions, as one value or one per channel."""
    values = array(tensor)
    shape = (1,) * (rank - values.ndim) + values.shape
    if len(shape) > rank or values.size != shape[axis]:
        raise Unsupported(f"its constant of shape {values.shape} is not per-tensor or per-channel")
    return values.ravel()


def read_weights(weight: torch.Tensor | QuantTensor) -> Weights:
    values = array(weight)
    require_finite(values)
    ones = np.ones(len(values))
    if isinstance(weight, QuantTensor) and not isinstance(weight, IntQuantTensor):
        raise Unsupported("its weights are not quantised to per-tensor or per-channel integers")
    if not isinstance(weight, IntQuantTensor) or weight.bit_width.max() > 8:
        return Weights(values, None, ones, 0 * ones)

    bits = int(weight.bit_width.max())
    step, zero = (per_channel(v, values.ndim, 0) * ones for v in (weight.scale, weight.zero_point))
    centre = 0 if weight.signed or bits == 1 else 2 ** (bits - 1)
    rows = values.reshape(len(values), -1) / np.where(step, step, 1)[:, None]
    exact = (rows + (zero - centre)[:, None]).reshape(values.shape)
    codes, top = np.rint(exact), 2 ** (bits - 1)
    grids = (BIPOLAR, TERNARY) if bits == 1 else (Grid(1 - top, top - 1), Grid(-top, top - 1))
    for grid in grids:
        if grid.holds(codes) and np.allclose(exact, codes, atol=1e-3):
            if 1 < bits < 8 and np.all(centre - zero == 0.5):  # odd levels, as DoReFa's
                return Weights(2 * codes + 1, Grid(1 - 2 * top, 2 * top - 1, 2), step / 2, 0 * ones)
            return Weights(codes, grid, step, centre - zero)
    raise Unsupported(f"its weights do not lie on an even grid of {bits} bits")


def read_activation(tensor_quant: nn.Module, shape: tuple[int, ...]) -> Quantiser:
    """Finds the quantiser's grid from its ends, and its rounding from points between."""

    def run(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Points (n, 1 or channels) -> their codes, the step and the zero-point."""
        x = torch.tensor(points, dtype=torch.float32).expand(-1, shape[0])
        result = tensor_quant(x.reshape(*x.shape, *[1] * (len(shape) - 1)).clone())
        if len(result) != 4:
            raise Unsupported("its activations are not quantised to plain integers")
        step, zero = (per_channel(v, len(shape) + 1, 1) for v in result[1:3])
        require_finite(step, zero)
        return array(result[0]).reshape(x.shape) / step + zero, step, zero

    _, step, zero = run(np.array([[-1.0], [1.0]]))
    ends, far_step, _ = run(np.array([[-(2.0**21)], [2.0**21]]) * step)
    if not np.array_equal(step, far_step):
        raise Unsupported("its activation scale depends on the input (dynamic quantisation)")
    low, high = int(np.rint(ends.min())), int(np.rint(ends.max()))
    if high - low >= 2**17:
        raise Unsupported("its activations have more than 16 bits")

    levels = np.unique(np.linspace(low - 1, high, 32).round())
    points = ((levels[:, None] + [0.11, 0.41, 0.59, 0.89]).reshape(-1, 1) - zero) * step
    found = run(points)[0]
    if np.allclose(found, np.where(points >= 0, 1, -1), atol=0.05):
        return Quantiser(BIPOLAR, 1 / step, 0 * zero, step, zero)
    # Brevitas's ternary quantiser switches at `threshold` steps, not at half a step.
    gain = 0.5 / float(getattr(tensor_quant, "threshold", 0.5)) / step
    for shift in _ROUNDING_SHIFTS.values():
        if np.allclose(found, np.clip(np.rint(points * gain + zero + shift), low, high), atol=0.05):
            return Quantiser(Grid(low, high), gain, zero + shift, step, zero)
    raise Unsupported("its activation quantiser does not round to an even grid")


def read_truncation(proxy: Any, result: IntQuantTensor) -> Quantiser:
    """The quantiser behind one of Brevitas's truncating average pools."""
    if proxy.rounding_mode not in _ROUNDING_SHIFTS:
        raise Unsupported(f"it rounds by {proxy.rounding_mode}")
    step, zero = (per_channel(v, result.value.ndim, 1) for v in (result.scale, result.zero_point))
    levels, narrow = 2 ** int(result.bit_width), int(proxy.is_narrow_range)
    signed = Grid(narrow - levels // 2, levels // 2 - 1)
    grid = signed if result.signed else Grid(0, levels - 1 - narrow)
    return Quantiser(grid, 1 / step, zero + _ROUNDING_SHIFTS[proxy.rounding_mode], step, zero)
