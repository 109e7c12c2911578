"""Layers at a given bit-width: Brevitas layers from 1 to 8 bits, plain torch ones in float."""

from numbers import Real
from typing import Any

from brevitas import nn as qnn
from torch import nn

from lowbit_bench.errors import LowbitError
from lowbit_bench.models.quantizers import Quantizer, Sign, UnitQuantizer, Unsigned, Weight

Bits = int | None  # 1 to 8; 32 or None is float

QUANTIZED: dict[type[nn.Module], type[nn.Module]] = {
    nn.Linear: qnn.QuantLinear,
    nn.Conv1d: qnn.QuantConv1d,
    nn.Conv2d: qnn.QuantConv2d,
}


def checked(bits: Bits) -> int | None:
    """`bits` as a whole number from 1 to 8, or None for float."""
    if bits is None or bits == 32:
        return None
    if not isinstance(bits, Real) or bits not in range(1, 9):
        raise LowbitError(f"A bit-width must be 1 to 8, or 32 or None for float; got {bits!r}.")
    return int(bits)


def weighted(kind: type[nn.Module], bits: Bits, *args: Any, **options: Any) -> nn.Module:
    """`kind(*args, **options)`, with its weights quantised."""
    if (bits := checked(bits)) is None:
        return kind(*args, **options)
    return QUANTIZED[kind](*args, **options, weight_quant=Weight.let(bits=bits))


def linear(inputs: int, outputs: int, *, bits: Bits, bias: bool = True) -> nn.Module:
    return weighted(nn.Linear, bits, inputs, outputs, bias=bias)


def conv2d(inputs: int, outputs: int, kernel: int, *, bits: Bits, **options: Any) -> nn.Module:
    """Takes the options of `torch.nn.Conv2d`."""
    return weighted(nn.Conv2d, bits, inputs, outputs, kernel, **options)


def activation(bits: Bits, *, window: float = 1.0) -> nn.Module:
    """A sign at one bit, whose gradient passes within +-`window`; otherwise a ReLU."""
    if (bits := checked(bits)) is None:
        return nn.ReLU()
    # An unsigned quantiser clips at zero by itself; QuantReLU would do that twice.
    return qnn.QuantIdentity(Sign.let(window=window) if bits == 1 else Unsigned.let(bits=bits))


def quantizer(bits: Bits, kind: type[Quantizer] = UnitQuantizer) -> nn.Module:
    """A quantiser that is no activation; by default, of inputs within [0, 1]."""
    if (bits := checked(bits)) is None:
        return nn.Identity()
    return qnn.QuantIdentity(Unsigned.let(bits=bits, tensor_quant=kind))
