"""How each torch and Brevitas layer is lowered: mostly by the rule of the function it calls."""

from dataclasses import replace
from functools import singledispatchmethod
from typing import Any

import numpy as np
from brevitas import nn as qnn
from brevitas.nn.quant_layer import QuantNonLinearActLayer
from brevitas.quant_tensor import IntQuantTensor
from torch import nn

from lowbit_bench.errors import Unsupported
from lowbit_bench.graph import ops
from lowbit_bench.lowering import functions
from lowbit_bench.lowering.builder import Builder, Quantiser
from lowbit_bench.lowering.quantisers import array, read_activation, read_truncation
from lowbit_bench.lowering.value import Value
from lowbit_bench.models import layers


class LayerCall:
    """One call of a layer. `example` and `result` are what PyTorch passed in and got back."""

    def __init__(self, build: Builder, example: Any, result: Any) -> None:
        self.build, self.example, self.result = build, example, result
        self.out = tuple(result.shape[1:])

    @singledispatchmethod
    def lower(self, layer: nn.Module, *_: Any, **__: Any) -> Value:
        raise Unsupported("the integer graph has no such operation")

    @classmethod
    def knows(cls, layer: nn.Module) -> bool:
        dispatcher = vars(cls)["lower"].dispatcher
        return dispatcher.dispatch(type(layer)) is not dispatcher.registry[object]

    def _apply(self, rule: functions.Rule, *args: Any) -> Value:
        return rule(self.build, self.out, *args)

    def _activation(self, layer: nn.Module, name: str, x: Value) -> Value:
        """One of a Brevitas layer's activation quantisers; a plain layer has none."""
        proxy: Any = getattr(layer, name, None)
        fused = getattr(proxy, "fused_activation_quant_proxy", None)
        if fused is None:
            return x
        if type(fused.activation_impl).__name__ != "Identity":  # Brevitas has two of its own
            x = self.lower(fused.activation_impl, x)
        if not proxy.is_quant_enabled:
            return x
        return self.build.quantise(x, read_activation(fused.tensor_quant, x.shape))

    def _parameters(self, layer: Any) -> tuple[Any, Any]:
        """The weight and the bias as the layer uses them."""
        if not hasattr(layer, "quant_weight"):
            return layer.weight, layer.bias
        x = layer.input_quant(self.example)
        weight = layer.quant_weight(x)
        return weight, None if layer.bias is None else layer.bias_quant(layer.bias, x, weight)

    @lower.register
    def _unchanged(
        self, layer: nn.Identity | nn.Dropout | nn.Dropout1d | nn.Dropout2d, x: Value
    ) -> Value:
        return x

    @lower.register
    def _reshape(self, layer: nn.Flatten | nn.Unflatten, x: Value) -> Value:
        return self._apply(functions.reshape, x)

    @lower.register
    def _relu(self, layer: nn.ReLU, x: Value) -> Value:
        return self._apply(functions.relu, x)

    @lower.register
    def _hardtanh(self, layer: nn.Hardtanh, x: Value) -> Value:  # ReLU6 is one
        return self._apply(functions.hardtanh, x, layer.min_val, layer.max_val)

    @lower.register(QuantNonLinearActLayer)
    def _quantiser(self, layer: nn.Module, x: Value) -> Value:
        return self._activation(layer, "act_quant", self._activation(layer, "input_quant", x))

    @lower.register
    def _batch_norm(self, layer: nn.BatchNorm1d | nn.BatchNorm2d, x: Value) -> Value:
        tensors = (layer.running_mean, layer.running_var, layer.weight, layer.bias)
        return self._apply(functions.batch_norm, x, *tensors, False, 0, layer.eps)

    @lower.register
    def _affine(self, layer: layers.Affine, x: Value) -> Value:
        return self.build.affine(x, array(layer.scale), array(layer.shift))

    @lower.register
    def _bit_planes(self, layer: layers.BitPlanes, x: Value) -> Value:
        one, zero = np.ones(1), np.zeros(1)
        flat = self.build.laid_out(replace(x, shape=(self.out[0] // 8,)))
        codes = self.build.quantise(flat, Quantiser(ops.UINT8, 255 * one, zero, one, zero))
        return self.build.plain(self.build.emit(ops.BitPlanes(inputs=(codes.node,))), self.out)

    @lower.register
    def _linear(self, layer: nn.Linear, x: Value) -> Value:
        x = self._activation(layer, "input_quant", x)
        y = self._apply(functions.linear, x, *self._parameters(layer))
        return self._activation(layer, "output_quant", y)

    @lower.register
    def _conv(self, layer: nn.Conv1d | nn.Conv2d, x: Value) -> Value:
        if layer.padding_mode != "zeros":
            raise Unsupported(f"its padding mode is {layer.padding_mode!r}, not 'zeros'")
        padding = "same" if getattr(layer, "is_same_padded_strided", False) else layer.padding
        geometry = (layer.stride, padding, layer.dilation, layer.groups)
        x = self._activation(layer, "input_quant", x)
        y = self._apply(functions.conv, x, *self._parameters(layer), *geometry)
        return self._activation(layer, "output_quant", y)

    @lower.register
    def _max_pool(self, layer: nn.MaxPool1d | nn.MaxPool2d, x: Value) -> Value:
        geometry = (layer.kernel_size, layer.stride, layer.padding, layer.dilation)
        return self._apply(functions.max_pool, x, *geometry)

    @lower.register
    def _adaptive_max_pool(
        self, layer: nn.AdaptiveMaxPool1d | nn.AdaptiveMaxPool2d, x: Value
    ) -> Value:
        return self._apply(functions.adaptive_max_pool, x)

    @lower.register
    def _avg_pool(self, layer: nn.AvgPool1d | nn.AvgPool2d, x: Value) -> Value:
        geometry = (layer.kernel_size, layer.stride, layer.padding, layer.ceil_mode)
        divisor = (layer.count_include_pad, getattr(layer, "divisor_override", None))
        return self._truncated(layer, self._apply(functions.avg_pool, x, *geometry, *divisor))

    @lower.register
    def _adaptive_avg_pool(
        self, layer: nn.AdaptiveAvgPool1d | nn.AdaptiveAvgPool2d, x: Value
    ) -> Value:
        return self._truncated(layer, self._apply(functions.adaptive_avg_pool, x))

    def _truncated(self, layer: Any, average: Value) -> Value:
        truncates = getattr(layer, "is_trunc_quant_enabled", False)
        if not (truncates and isinstance(self.example, IntQuantTensor)):
            return average
        result = layer.trunc_quant(self._untruncated(layer))
        return self.build.quantise(average, read_truncation(layer.trunc_quant, result))

    def _untruncated(self, layer: Any) -> Any:
        plain: Any = nn.AvgPool2d if isinstance(layer, nn.AvgPool2d) else nn.AdaptiveAvgPool2d
        return plain.forward(layer, self.example)

    @lower.register
    def _upsample(self, layer: nn.Upsample, x: Value) -> Value:
        return self._apply(functions.interpolate, x, layer.mode)

    @lower.register(qnn.QuantEltwiseAdd)
    def _add(self, layer: nn.Module, input: Value, other: Value) -> Value:
        left, right = (self._activation(layer, "input_quant", x) for x in (input, other))
        return self._activation(layer, "output_quant", self.build.add(left, right))

    @lower.register(qnn.QuantCat)
    def _concat(self, layer: nn.Module, tensor_list: list[Value], dim: int = 1) -> Value:
        parts = [self._activation(layer, "input_quant", x) for x in tensor_list]
        return self._activation(layer, "output_quant", self._apply(functions.concat, parts, dim))
