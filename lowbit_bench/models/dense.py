"""The multi-layer perceptron."""

from collections.abc import Sequence
from typing import Literal

from torch import nn

from lowbit_bench.errors import LowbitError
from lowbit_bench.models.blocks import Bits, activation, linear, quantizer
from lowbit_bench.models.calibration import InputRange


def mlp(
    inputs: int,
    hidden: Sequence[int],
    classes: int,
    *,
    weight_bits: Bits = 8,
    act_bits: Bits = 8,
    input_bits: Bits | Literal["auto"] = "auto",
    classifier_bits: Bits | Literal["auto"] = "auto",
    dropout: float = 0.0,
) -> nn.Sequential:
    """Flattens its input, then linear, batch-norm and activation for each width in `hidden`.

    `input_bits` defaults to `act_bits`, and `classifier_bits` (the last layer) to `weight_bits`.
    """
    if min(inputs, *hidden, classes) < 1:
        raise LowbitError(f"Layer sizes must be positive; got {[inputs, *hidden, classes]}.")
    model = nn.Sequential()
    model.flatten = nn.Flatten()
    model.input_range = InputRange(inputs)
    model.input = quantizer(act_bits if input_bits == "auto" else input_bits)
    add_dense_layers(model, [inputs, *hidden], weight_bits, act_bits, dropout)
    last_bits = weight_bits if classifier_bits == "auto" else classifier_bits
    model.classifier = linear([inputs, *hidden][-1], classes, bits=last_bits)
    return model


def add_dense_layers(
    model: nn.Sequential, widths: Sequence[int], weight_bits: Bits, act_bits: Bits, dropout: float
) -> None:
    for i in range(1, len(widths)):
        dense = linear(widths[i - 1], widths[i], bits=weight_bits, bias=False)
        model.add_module(f"dense{i}", dense)
        model.add_module(f"dense{i}_norm", nn.BatchNorm1d(widths[i]))
        model.add_module(f"dense{i}_act", activation(act_bits))
        if dropout:
            model.add_module(f"dense{i}_dropout", nn.Dropout(dropout))
