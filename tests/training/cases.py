"""Small problems and users' models that the training tests share."""

from functools import cache

import numpy as np
import torch
from brevitas import nn as qnn
from brevitas.quant import Int8WeightPerChannelFloat, Int32Bias
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F

import lowbit_bench as lb
from lowbit_bench.graph import reference
from lowbit_bench.graph.ops import Conv
from lowbit_bench.lowering import lower
from lowbit_bench.recipes import QAT, Job, Teacher, predict

CPU = torch.device("cpu")


@cache
def digits(**options):
    """scikit-learn's 1,797 digits, as bytes of shape (1, 8, 8)."""
    bunch = load_digits()
    pixels = (bunch.images[:, None] * 255 / 16).round().astype(np.uint8)
    return lb.data.arrays(pixels, bunch.target, **options)


def small_mlp(bits=4, hidden=(64,), **options):
    torch.manual_seed(0)
    return lb.models.mlp(64, hidden, 10, **{"weight_bits": bits, "act_bits": bits} | options)


def fit(model, data=None, *, teacher=None, seed=0, report=lambda epoch: None, **options):
    recipe = QAT(**{"epochs": 2, "batch_size": 64, "lr": 1e-2} | options)
    return recipe.fit(model, Job(data or digits(), CPU, seed, teacher, report)).model


def teacher_from(model, data=None):
    data = data or digits()
    return Teacher(model, predict(model, data, data.train, CPU))


def val_scores(model, data=None):
    data = data or digits()
    return predict(model, data, data.val, CPU)


def accuracy(model, data=None):
    return np.mean(val_scores(model, data).argmax(1) == (data or digits()).val.y)


def agreement(model, data=None):
    """The share of training samples on which the artifact and PyTorch name the same class."""
    data = data or digits()
    ours = reference.run(lower(model, data), data.train.x).argmax(1)
    return np.mean(ours == predict(model, data, data.train, CPU).argmax(1))


def lowered_layers(model, data=None):
    """Name -> (the graph's node, the grid of what it reads)."""
    graph = lower(model, data or digits())
    return {n.label: (n, graph.types[n.inputs[0]].grid) for n in graph.nodes if isinstance(n, Conv)}


class Branching(nn.Module):
    """Written as users write: functions, a shared ReLU, a sum, a concatenation and a view."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(1, 16, 3, padding=1)
        self.norm = nn.BatchNorm2d(16)
        self.relu = nn.ReLU(inplace=True)
        self.body = nn.Conv2d(16, 16, 3, padding=1, groups=2)
        self.depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16)
        self.side = nn.Conv2d(16, 8, 1)
        self.hidden = nn.Linear(24 * 4 * 4, 32)
        self.head = nn.Linear(32, 10)

    def forward(self, x):
        x = self.relu(self.norm(self.stem(x)))
        x = self.relu(x + self.body(x))
        x = torch.cat([F.relu6(self.depthwise(x)), self.side(x)], 1)
        x = F.max_pool2d(x, 2)
        x = self.hidden(x.view(x.size(0), -1))
        x.relu_()
        return self.head(F.dropout(x, 0.1, self.training))


def branching():
    torch.manual_seed(0)
    return Branching()


def stock_brevitas(bits=4):
    torch.manual_seed(0)
    weights = {"weight_quant": Int8WeightPerChannelFloat, "weight_bit_width": bits}
    return nn.Sequential(
        qnn.QuantIdentity(return_quant_tensor=True),
        qnn.QuantConv2d(1, 16, 3, bias_quant=Int32Bias, **weights),
        nn.BatchNorm2d(16),
        qnn.QuantReLU(bit_width=bits, return_quant_tensor=True),
        nn.Flatten(),
        qnn.QuantLinear(16 * 36, 10, return_quant_tensor=True, **weights),
    )
