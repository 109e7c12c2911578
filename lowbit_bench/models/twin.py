"""The float twin of a quantised model."""

from typing import Any

import torch
from brevitas import nn as qnn
from brevitas.nn.mixin.base import QuantLayerMixin
from brevitas.nn.quant_layer import QuantNonLinearActLayer
from brevitas.proxy.quant_proxy import QuantProxyFromInjector
from torch import Tensor, nn

from lowbit_bench.errors import LowbitError
from lowbit_bench.models.masks import adopt_masks, clone, weighted_layers, zero_masked_weights
from lowbit_bench.models.quantizers import Quantizer, ReLUQuantizer, SignQuantizer


class _Add(nn.Module):
    def forward(self, x: Tensor, other: Tensor) -> Tensor:
        return x + other


class _Concatenate(nn.Module):
    def forward(self, tensors: list[Tensor], dim: int = 1) -> Tensor:
        return torch.cat(tensors, dim)


def float_twin(model: nn.Module) -> nn.Module:
    """A copy in plain torch layers, with the same names and weights and no quantisers.

    Where a quantiser was itself the nonlinearity, a ReLU or a hardtanh takes its place.
    """
    return _plain(clone(model), "model").train(model.training)


def copy_weights(twin: nn.Module, model: nn.Module) -> None:
    """Gives a model the weights of its float twin. Its quantisers stay as they are."""
    adopt_masks(model)
    state = {}
    for key, value in clone(twin).state_dict().items():
        layer, dot, name = key.rpartition(".")
        state[original_name(layer, model) + dot + name] = value
    model.load_state_dict(state, strict=False)
    zero_masked_weights(list(weighted_layers(model).values()))


def original_name(name: str, model: nn.Module) -> str:
    """What `model` calls a layer of its twin, where one with a sign built in is a Sequential."""
    parent = name.rpartition(".")[0]
    return parent if isinstance(model.get_submodule(parent), QuantLayerMixin) else name


def _plain(module: nn.Module, name: str) -> nn.Module:
    if isinstance(module, QuantNonLinearActLayer):
        return _activation(module)
    if isinstance(module, qnn.QuantEltwiseAdd):
        return _Add()
    if isinstance(module, qnn.QuantCat):
        return _Concatenate()
    if isinstance(module, QuantLayerMixin):
        return _torch_layer(module, name)
    for key, child in module._modules.items():
        if child is not None:
            module._modules[key] = _plain(child, f"{name}.{key}")
    return module


def _torch_layer(layer: Any, name: str) -> nn.Module:
    """Turns a Brevitas layer back into the torch layer that it extends."""
    base = next(kind for kind in type(layer).__mro__ if kind.__module__.startswith("torch.nn"))
    if base is nn.Module or getattr(layer, "is_same_padded_strided", False):
        raise LowbitError(
            f"{name} ({type(layer).__name__}) has no plain torch form. "
            "Give the sweep a float `baseline` model."
        )
    before, after = (_is_sign(getattr(layer, key, None)) for key in ("input_quant", "output_quant"))
    for key, child in list(layer._modules.items()):
        if isinstance(child, QuantProxyFromInjector):
            delattr(layer, key)
    for method in ("quant_weight", "forward"):  # of masks, and of training's shortcuts
        vars(layer).pop(method, None)
    layer.__class__ = base
    if before or after:
        return nn.Sequential(*[nn.Hardtanh()] * before, layer, *[nn.Hardtanh()] * after)
    return layer


def _is_sign(proxy: Any) -> bool:
    return proxy is not None and proxy.is_quant_enabled and int(proxy.bit_width()) == 1


def _activation(layer: Any) -> nn.Module:
    proxy = layer.act_quant
    fused = proxy.fused_activation_quant_proxy
    if fused is None:
        return nn.Identity()
    if isinstance(fused.tensor_quant, Quantizer):
        is_activation = type(fused.tensor_quant) in (ReLUQuantizer, SignQuantizer)
        return nn.ReLU() if is_activation else nn.Identity()
    if type(fused.activation_impl).__name__ != "Identity":
        return fused.activation_impl
    injector = proxy.quant_injector
    if "min_val" in injector and "max_val" in injector:
        return nn.Hardtanh(injector.min_val, injector.max_val)
    if not proxy.is_signed and "zero_point_stats_impl" not in injector:
        return nn.ReLU()
    return nn.Hardtanh() if int(proxy.bit_width()) <= 2 else nn.Identity()
