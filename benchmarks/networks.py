"""The networks that kernel benchmarks time. Weights are random: speed does not depend on them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

import lowbit_bench as lb
from lowbit_bench.data.dataset import Dataset
from lowbit_bench.graph import Graph
from lowbit_bench.lowering import lower

Network = tuple[Callable[..., nn.Module], tuple[int, ...]]  # its builder and its input's shape
DIGIT, PHOTO = (1, 28, 28), (3, 32, 32)

TUNED_ON: dict[str, Network] = {
    "MLP 3x256": (partial(lb.models.mlp, 784, [256] * 3, 10), DIGIT),
    "MLP 3x1024": (partial(lb.models.mlp, 784, [1024] * 3, 10), DIGIT),
    "CNV": (lb.models.cnv, PHOTO),
    "ResNet-20": (partial(lb.models.resnet, 20), PHOTO),
    "MobileNet": (lb.models.mobilenet, PHOTO),
}
HELD_OUT: dict[str, Network] = {
    "MLP 561-300-100-6": (partial(lb.models.mlp, 561, [300, 100], 6), (561,)),
    "VGG-16 x0.3": (partial(lb.models.vgg16, width=0.3), PHOTO),
    "ResNet-18 x0.5, 96 px": (
        partial(lb.models.resnet, 18, width=0.5, large_images=True),
        (3, 96, 96),
    ),
    "MobileNet x0.75, 50 px": (partial(lb.models.mobilenet, width=0.75), (3, 50, 50)),
}


def noise(shape: tuple[int, ...]) -> Dataset:
    x = np.random.default_rng(0).integers(0, 256, (64, *shape), dtype=np.uint8)
    y = np.arange(64) % 2
    return lb.data.arrays(x[:32], y[:32], val=(x[32:48], y[32:48]), test=(x[48:], y[48:]))


def calibrated(build: Callable[..., nn.Module], data: Dataset, **options: Any) -> nn.Module:
    torch.manual_seed(0)
    model = build(**options)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.momentum = None
            nn.init.normal_(layer.bias, std=0.2)  # as after training, no two channels are alike
    with torch.no_grad():
        model(data.normalize(torch.from_numpy(data.train.x)))
    return model.eval()


def graph(
    build: Callable[..., nn.Module], data: Dataset, bits: int | None, **options: Any
) -> Graph:
    return lower(calibrated(build, data, weight_bits=bits, act_bits=bits, **options), data)
