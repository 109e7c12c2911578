"""Optimisers and learning-rate schedules for the shared loop."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from lowbit_bench.models.masks import weighted_layers
from lowbit_bench.recipes.convolutions import has_convolutions

_BETAS = (0.9, 0.99)
_WARM_UP = 0.05  # share of the steps
_DECAY = 0.6  # the same
_SCORE_RATE = 3  # times the rate, for what sets the size of the scores: batch-norm and the head
_STEP_SIZE = 0.6  # the root mean square of an orthogonal step, as a share of the rate
_BLOCK = 32  # rows that are made orthogonal together; the cost grows with it
_DAMPING = 0.05  # keeps directions that hold only noise small


def warm_cosine(progress: float) -> float:
    """The share of the full learning rate at a share of the steps."""
    return min(1.0, progress / _WARM_UP) * (1 + math.cos(math.pi * progress)) / 2


def trapezoid(progress: float) -> float:
    return min(1.0, progress / _WARM_UP, (1 - progress) / _DECAY)


def adam(model: nn.Module, lr: float, weight_decay: float = 0.0) -> torch.optim.Optimizer:
    """Fused AdamW. Biases, batch-norm and quantiser scales do not decay."""
    groups = _groups(list(model.parameters()), lr, weight_decay)
    return torch.optim.AdamW(groups, betas=_BETAS, fused=True)


def suited(model: nn.Module, classes: int, lr: float, weight_decay: float) -> torch.optim.Optimizer:
    """Beside convolutions, orthogonal steps are nearly free. A dense net would pay a quarter of its
    time for them, and gain little."""
    if has_convolutions(model):
        return Orthogonal(model, classes, lr, weight_decay)
    return adam(model, lr, weight_decay)


class Orthogonal(torch.optim.AdamW):
    """AdamW, but hidden layers step along their momentum with its rows made orthonormal, so that
    weak directions are learnt as soon as strong ones. That is Muon's idea (Jordan et al., 2024).
    A Cholesky factor replaces its Newton-Schulz rounds, which cost a CPU more than they save."""

    def __init__(self, model: nn.Module, classes: int, lr: float, weight_decay: float) -> None:
        layers = list(weighted_layers(model).values())
        head = [layer for layer in layers if len(layer.weight) == classes][-1:]
        norms = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
        quick = {p for layer in (*head, *norms) for p in layer.parameters(recurse=False)}
        hidden = {layer.weight for layer in layers if getattr(layer, "groups", 1) == 1} - quick
        weights, special = list(model.parameters()), quick | hidden
        groups = [
            {"params": [p for p in weights if p in hidden], "lr": lr, "weight_decay": weight_decay},
            *_groups([p for p in weights if p in quick], _SCORE_RATE * lr, weight_decay),
            *_groups([p for p in weights if p not in special], lr, weight_decay),
        ]
        super().__init__(groups, betas=_BETAS, fused=True)
        self._step_supports_amp_scaling = False  # only the fused step would skip an overflow

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for weight in group["params"]:
            if weight.grad is None:
                continue
            if not (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
            momentum = state["momentum"].lerp_(weight.grad, 1 - _BETAS[0])
            step = orthonormal(weight.grad.lerp_(momentum, _BETAS[0]).flatten(1))
            step *= _STEP_SIZE * math.sqrt(step.numel()) / step.norm().clamp(min=1e-12)
            if group["weight_decay"]:
                weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(step.reshape(weight.shape), alpha=group["lr"])
            weight.grad = None  # so that Adam passes it by
        super().step()


def orthonormal(matrix: Tensor) -> Tensor:
    """Gram-Schmidt within blocks of rows, damped."""
    rows, columns = matrix.shape
    count = math.ceil(rows / min(_BLOCK, columns))
    blocks = functional.pad(matrix, (0, 0, 0, -rows % count)).view(count, -1, columns)
    gram = blocks @ blocks.mT
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal += _DAMPING * diagonal.mean(1, keepdim=True) + 1e-30
    factor = torch.linalg.cholesky_ex(gram).L
    return torch.linalg.solve_triangular(factor, blocks, upper=False).flatten(0, 1)[:rows]


def _groups(weights: list[Any], lr: float, weight_decay: float) -> list[dict[str, Any]]:
    trained = [p for p in weights if p.requires_grad]
    if not weight_decay:  # each group costs a call
        return [{"params": trained, "lr": lr, "weight_decay": 0.0}]
    return [
        {"params": [p for p in trained if p.ndim > 1], "lr": lr, "weight_decay": weight_decay},
        {"params": [p for p in trained if p.ndim <= 1], "lr": lr, "weight_decay": 0.0},
    ]
