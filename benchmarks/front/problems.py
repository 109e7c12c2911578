"""What both sides are given: data, space, epoch limit, and the box that scores a front."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from brevitas import nn as qnn
from brevitas import quant
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from torch import nn

import lowbit_bench as lb

Params = Mapping[str, Any]
EPOCHS = 5
BITS = CategoricalDistribution([1, 2, 3, 4, 8])
SHARED = {"weight_bits": BITS, "act_bits": BITS, "lr": FloatDistribution(1e-3, 2e-2, log=True)}


@dataclass(frozen=True)
class Problem:
    data: Callable[[], Any]
    space: dict[str, BaseDistribution]
    stock: Callable[[Params], nn.Module]  # in stock Brevitas layers
    ours: Callable[[Params], nn.Module]  # the same architecture, as our side builds it
    errors: tuple[float, float]
    sizes: tuple[float, float]  # in bytes

    def packed_bytes(self, p: Params) -> float:
        """The weights at their width, and four bytes for each neuron. Both sides are sized so."""
        layers = [m for m in self.stock(p).modules() if isinstance(m, nn.Linear | nn.Conv2d)]
        return sum(m.weight.numel() * p["weight_bits"] / 8 + 4 * len(m.weight) for m in layers)


def weights(p: Params) -> dict[str, Any]:
    if p["weight_bits"] == 1:
        return {"weight_quant": quant.SignedBinaryWeightPerTensorConst}
    return {"weight_quant": quant.Int8WeightPerChannelFloat, "weight_bit_width": p["weight_bits"]}


def activation(p: Params) -> nn.Module:
    if p["act_bits"] == 1:
        return qnn.QuantIdentity(quant.SignedBinaryActPerTensorConst)
    # A learned range from a fixed start: the default's percentile statistics are much slower.
    return qnn.QuantReLU(quant.Uint8ActPerTensorFloatMaxInit, bit_width=p["act_bits"], max_val=3.0)


def dense(widths: list[int], p: Params) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise(widths):
        linear = qnn.QuantLinear(inputs, outputs, bias=False, **weights(p))
        layers += [linear, nn.BatchNorm1d(outputs), activation(p)]
    return [*layers, qnn.QuantLinear(widths[-1], 10, bias=True, **weights(p))]


def strided(channels: list[int], p: Params) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(channels):
        conv = qnn.QuantConv2d(inputs, outputs, 3, stride=2, padding=1, bias=False, **weights(p))
        layers += [conv, nn.BatchNorm2d(outputs), activation(p)]
    return layers


def stock_mlp(p: Params) -> nn.Module:
    return nn.Sequential(*dense([784] + [p["width"]] * p["depth"], p))


def stock_convnet(p: Params) -> nn.Module:
    channels = [3, *(p["channels"] * 2**stage for stage in range(4))]
    return nn.Sequential(*strided(channels, p), nn.AdaptiveAvgPool2d(1), *dense(channels[-1:], p))


def stock_lenet(p: Params) -> nn.Module:
    channels = [1, p["channels"], 2 * p["channels"]]
    return nn.Sequential(*strided(channels, p), *dense([channels[-1] * 7 * 7, p["width"]], p))


def bits(p: Params) -> dict[str, int]:
    return {"weight_bits": p["weight_bits"], "act_bits": p["act_bits"], "input_bits": 8}


PROBLEMS = {
    "mnist": Problem(
        lambda: lb.data.mnist(),
        {"width": IntDistribution(32, 512, log=True), "depth": IntDistribution(1, 3), **SHARED},
        stock_mlp,
        lambda p: lb.models.mlp(784, [p["width"]] * p["depth"], 10, **bits(p)),
        errors=(0.01, 0.3),
        sizes=(1e3, 2e6),
    ),
    "cifar": Problem(
        lambda: lb.data.cifar10(prefer_jpeg=True),
        {"channels": IntDistribution(4, 32, log=True), **SHARED},
        stock_convnet,
        lambda p: lb.models.convnet(width=p["channels"] / 32, **bits(p)),
        errors=(0.2, 0.8),
        sizes=(5e2, 5e5),
    ),
    # Held out: nothing was tuned on it. Our side runs the stock model, as a user's own.
    "fashion": Problem(
        lambda: lb.data.fashion_mnist(),
        {
            "channels": IntDistribution(4, 32, log=True),
            "width": IntDistribution(16, 128, log=True),
            **SHARED,
        },
        stock_lenet,
        stock_lenet,
        errors=(0.06, 0.4),
        sizes=(5e2, 5e5),
    ),
}
