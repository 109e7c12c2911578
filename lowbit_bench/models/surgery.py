"""Gives layers tensors of other shapes: for pruning, and for loading a pruned model's weights."""

from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def own_tensors(layer: nn.Module) -> dict[str, Tensor]:
    return dict(layer.named_parameters(recurse=False)) | dict(layer.named_buffers(recurse=False))


def is_depthwise(layer: Any) -> bool:
    return getattr(layer, "groups", 1) > 1 and layer.groups == layer.in_channels == len(
        layer.weight
    )


def replace_tensors(layer: Any, tensors: dict[str, Tensor]) -> None:
    """Replaces a layer's own parameters and buffers, and updates the sizes that it states."""
    old = own_tensors(layer)
    shape = tensors.get("weight", next(iter(tensors.values()))).shape
    # Sizes come first: Brevitas rebuilds a quantiser from them when the weight is set.
    if isinstance(layer, nn.Linear):
        layer.out_features, layer.in_features = shape
    elif isinstance(layer, nn.Conv1d | nn.Conv2d):
        layer.groups = shape[0] if is_depthwise(layer) else layer.groups
        layer.out_channels, layer.in_channels = shape[0], shape[1] * layer.groups
    elif isinstance(layer, _BatchNorm):
        layer.num_features = shape[0]
    for name, value in tensors.items():
        value = value.detach().clone()
        if isinstance(old[name], nn.Parameter):
            value = nn.Parameter(value, old[name].requires_grad)
        setattr(layer, name, value)
    layer.to(value.device).train(layer.training)  # a rebuilt quantiser starts on the CPU
