"""The checkerboard network of Concrete ML's quantisation-aware training example.

2-100-100-2, with 3-bit weights and activations and 20 non-zero weights a neuron on average. Both
environments import this file, so it needs only torch and Brevitas.
"""

import copy
from pathlib import Path

import numpy as np
import torch
from brevitas import nn as qnn
from brevitas.inject.enum import ScalingImplType
from brevitas.quant import Int8ActPerTensorFloat, Int8WeightPerTensorFloat
from torch import nn
from torch.nn.utils import prune

# Levels from -1 to 1. At the published 3 bits, four of them lie on each side of the board.
_FIXED = {"narrow_range": True, "scaling_impl_type": ScalingImplType.CONST}
_Weights = Int8WeightPerTensorFloat.let(bit_width=3, scaling_const=1.0, **_FIXED)
_Inputs = Int8ActPerTensorFloat.let(min_val=-1.0, max_val=1.0, **_FIXED)


def network(input_bits: int) -> nn.Sequential:
    return nn.Sequential(
        qnn.QuantIdentity(_Inputs, bit_width=input_bits),
        qnn.QuantLinear(2, 100, True, weight_quant=_Weights),
        qnn.QuantReLU(bit_width=3),
        qnn.QuantLinear(100, 100, True, weight_quant=_Weights),
        qnn.QuantReLU(bit_width=3),
        qnn.QuantLinear(100, 2, True, weight_quant=_Weights),
    )


def train(data: dict[str, np.ndarray], input_bits: int, path: Path, epochs: int = 30) -> None:
    """Saves the epoch that is best on the validation split."""
    torch.manual_seed(0)
    x, y, val_x, val_y = (torch.tensor(data[k]) for k in ("train_x", "train_y", "val_x", "val_y"))
    model = network(input_bits)
    layers = [layer for layer in model if isinstance(layer, qnn.QuantLinear)]
    for layer in layers:
        nn.init.uniform_(layer.weight, -1, 1)
        excess = max(0, layer.in_features - 20) * layer.out_features
        prune.l1_unstructured(layer, "weight", excess)
    optimizer, best = torch.optim.AdamW(model.parameters(), 2e-3), (0.0, {})
    for _ in range(epochs):
        model.train()
        for batch in torch.randperm(len(x)).split(32):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
        accuracy = (model.eval()(val_x).argmax(1) == val_y).float().mean().item()
        if accuracy > best[0]:
            best = accuracy, copy.deepcopy(model.state_dict())
    model.load_state_dict(best[1])
    for layer in layers:
        prune.remove(layer, "weight")
    np.savez(path, **{name: value.numpy() for name, value in model.state_dict().items()})


def load(input_bits: int, path: Path) -> nn.Sequential:
    model = network(input_bits)
    model.load_state_dict({name: torch.tensor(value) for name, value in np.load(path).items()})
    return model.eval()
