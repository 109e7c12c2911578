"""LARS (You et al., 2017): momentum SGD in which a layer's step is a share of its weights' norm."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
_TRUST = 0.001


class LARS(torch.optim.Optimizer):
    """Biases, batch-norm and quantiser scales take plain steps, and do not decay."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                step = weight.grad
                if weight.ndim > 1:
                    step = step.add(weight, alpha=group["weight_decay"])
                    size, step_size = weight.norm(), step.norm()
                    step *= torch.where((size > 0) & (step_size > 0), _TRUST * size / step_size, 1)
                state = self.state[weight]
                if not state:
                    state["velocity"] = torch.zeros_like(weight)
                weight.sub_(state["velocity"].mul_(_MOMENTUM).add_(step), alpha=group["lr"])
