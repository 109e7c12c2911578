"""Takes a training step straight to a Brevitas layer's quantiser, with equal results.

Brevitas wraps each value with its scale and copies each weight's gradient, which a layer that reads
and gives plain tensors has no use for. In a small net that is much of a step.
"""

from types import MethodType
from typing import Any

from brevitas import nn as qnn
from brevitas.proxy import ActQuantProxyFromInjector, WeightQuantProxyFromInjector
from torch import Tensor, nn

from lowbit_bench.models.calibration import InputRange


def add(model: nn.Module) -> None:
    remove(model)  # the model may have changed since the last call
    for layer in model.modules():
        forward = _FORWARDS.get(type(layer))
        if forward and "forward" not in vars(layer) and _has_one_usual_quantiser(layer):
            vars(layer)["forward"] = MethodType(forward, layer)
        elif type(layer) is InputRange and layer.calibrated and _changes_nothing(layer):
            vars(layer)["forward"] = MethodType(_unchanged, layer)


def remove(model: nn.Module) -> None:
    for layer in model.modules():
        if getattr(vars(layer).get("forward"), "__func__", None) in (
            _unchanged,
            *_FORWARDS.values(),
        ):
            del vars(layer)["forward"]


def _has_one_usual_quantiser(layer: Any) -> bool:
    names = ("input_quant", "output_quant", "bias_quant", "weight_quant", "act_quant")
    *others, own = proxies = [getattr(layer, name) for name in names if hasattr(layer, name)]
    return (
        type(own) in (WeightQuantProxyFromInjector, ActQuantProxyFromInjector)
        and not any(proxy.is_quant_enabled for proxy in others)
        and not any(proxy._forward_hooks or proxy._forward_pre_hooks for proxy in proxies)
        and not layer.return_quant_tensor
    )


def _changes_nothing(layer: InputRange) -> bool:
    """As for bytes, where it would still cost two passes over each batch."""
    return bool((layer.scale == 1).all() and (layer.shift == 0).all())


def _unchanged(layer: Any, x: Tensor) -> Tensor:
    return x


def _weighted(layer: Any, input: Any) -> Any:
    if not (layer.training and type(input) is Tensor and layer.weight_quant.is_quant_enabled):
        return type(layer).forward(layer, input)
    weight = layer.weight_quant.tensor_quant(layer.weight)[0]
    mask = layer._buffers.get("weight_mask")
    return layer.inner_forward_impl(input, weight if mask is None else weight * mask, layer.bias)


def _activation(layer: Any, input: Any) -> Any:
    if not (layer.training and type(input) is Tensor and layer.act_quant.is_quant_enabled):
        return type(layer).forward(layer, input)
    return layer.act_quant.fused_activation_quant_proxy(input)[0]


_FORWARDS: dict[type, Any] = {
    **dict.fromkeys([qnn.QuantLinear, qnn.QuantConv1d, qnn.QuantConv2d], _weighted),
    **dict.fromkeys([qnn.QuantReLU, qnn.QuantIdentity, qnn.QuantHardTanh], _activation),
}
