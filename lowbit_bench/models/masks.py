"""Masks that hold weights at zero, in float layers and under any Brevitas quantiser.

A masked layer has an ordinary `weight` parameter and a `weight_mask` buffer. The mask is applied
after quantising too, since a binary quantiser turns a latent zero into +1.
"""

import copy
from types import MethodType
from typing import Any

import torch
from brevitas.proxy.quant_proxy import QuantProxyFromInjector
from brevitas.quant_tensor import QuantTensor
from torch import Tensor, nn
from torch.nn.utils import prune

WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d)


def weighted_layers(model: nn.Module) -> dict[str, Any]:
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, WEIGHTED)}


def set_mask(layer: Any, mask: Tensor) -> None:
    layer.register_buffer("weight_mask", torch.empty_like(layer.weight).copy_(mask).detach())
    if hasattr(layer, "quant_weight"):
        layer.quant_weight = MethodType(_masked_quant_weight, layer)
    zero_masked_weights([layer])


def _masked_quant_weight(layer: Any, *args: Any, **options: Any) -> Any:
    weight = type(layer).quant_weight(layer, *args, **options)
    if isinstance(weight, QuantTensor):
        return weight.set(value=weight.value * layer.weight_mask)
    return weight * layer.weight_mask


@torch.no_grad()
def zero_masked_weights(layers: list[Any]) -> None:
    """Undoes what an optimiser's step did to masked weights."""
    for layer in layers:
        if "weight_mask" in layer._buffers:
            layer.weight.mul_(layer.weight_mask)


def adopt_masks(model: nn.Module) -> None:
    """Turns the weight masks of `torch.nn.utils.prune` into ours."""
    for layer in weighted_layers(model).values():
        if "weight_orig" in layer._parameters:
            mask = layer.weight_mask
            prune.remove(layer, "weight")
            set_mask(layer, mask)


def clone(model: nn.Module) -> nn.Module:
    """A deep copy, with its masks adopted."""
    # torch's pruning leaves computed tensors on its layers, which deepcopy refuses.
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    twin = copy.deepcopy(model, computed)
    for module in twin.modules():
        if isinstance(module, QuantProxyFromInjector):
            module.update_tracked_modules()  # injectors are not copied, and name the old layers
    adopt_masks(twin)
    return twin
