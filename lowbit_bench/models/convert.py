"""A plain float model -> its Brevitas twin, with the same layer names and weights."""

from collections import Counter
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

import torch
from brevitas.nn.mixin.base import QuantLayerMixin
from torch import fx, nn
from torch.nn import functional

from lowbit_bench.errors import LowbitError, Unsupported
from lowbit_bench.models.blocks import QUANTIZED, Bits, activation, checked, quantizer
from lowbit_bench.models.masks import clone, set_mask
from lowbit_bench.models.quantizers import InputQuantizer, RangeQuantizer, Weight
from lowbit_bench.models.tracing import (
    AVERAGES,
    CONCATENATIONS,
    RELUS,
    RESHAPES,
    SELECTIONS,
    kind_of,
    module_of,
    trace,
)

BitsByLayer = Bits | Mapping[str, Bits]

_GEOMETRY = ["in_features", "out_features", "in_channels", "out_channels", "kernel_size"]
_GEOMETRY += ["stride", "padding", "dilation", "groups", "padding_mode"]
_CENTRED = {"linear", "conv", "batchnorm", "hardtanh", "tanh"}  # their results take both signs
_DROPOUTS = {
    functional.dropout: nn.Dropout,
    functional.dropout1d: nn.Dropout1d,
    functional.dropout2d: nn.Dropout2d,
}


def quantize(
    model: nn.Module,
    *,
    weight_bits: BitsByLayer = 8,
    act_bits: BitsByLayer = 8,
    input_bits: Bits = 8,
) -> nn.Module:
    """A quantised copy of a float model. Ranges are calibrated when a recipe first shows it data.

    Bits are one width, or {pattern: width} over the names of linear and convolutional layers,
    where the first match counts and a layer that none matches stays in float. A layer's
    `act_bits` is the width of what it reads.
    """
    if any(isinstance(module, QuantLayerMixin) for module in model.modules()):
        raise LowbitError("quantize takes a float model, but this one has Brevitas layers.")
    traced = traced_copy(model)
    calls = [node for node in traced.graph.nodes if type(module_of(node)) in QUANTIZED]
    names = [str(node.target) for node in calls]
    weights, reads = _by_layer(weight_bits, names), _by_layer(act_bits, names)
    _Activations(traced, {node: reads[str(node.target)] for node in calls}).quantize(input_bits)
    for name, bits in weights.items():
        if bits:
            quantize_weights(traced, name, Weight.let(bits=bits))
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced.train(model.training)


def traced_copy(model: nn.Module) -> fx.GraphModule:
    if type(model) in QUANTIZED:
        model = nn.Sequential(model)
    traced = trace(clone(model))
    for node in list(traced.graph.nodes):
        if kind_of(node) in ("linear", "conv") and node.op == "call_function":
            raise Unsupported(
                f"quantize needs nn.Linear, nn.Conv1d or nn.Conv2d themselves, but {node.name} is "
                "a function call or belongs to a subclass."
            )
        if node.target in _DROPOUTS:  # tracing froze its `training` argument
            _replace(traced, node, _DROPOUTS[node.target](node.kwargs["p"]))
    return traced


def _by_layer(bits: BitsByLayer, names: list[str]) -> dict[str, int | None]:
    if not isinstance(bits, Mapping):
        return dict.fromkeys(names, checked(bits))
    for pattern in bits:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise LowbitError(f"No layer matches {pattern!r}. There are: {names}.")
    return {
        name: checked(next((bits[key] for key in bits if fnmatchcase(name, key)), None))
        for name in names
    }


def quantize_weights(model: nn.Module, name: str, injector: Any) -> None:
    """Puts the Brevitas form of a plain layer in its place."""
    plain: Any = model.get_submodule(name)
    options = {key: getattr(plain, key) for key in _GEOMETRY if hasattr(plain, key)}
    layer: Any = QUANTIZED[type(plain)](**options, weight_quant=injector)
    model.set_submodule(name, layer.to(plain.weight.device))
    layer.weight, layer.bias = plain.weight, plain.bias  # keeps frozen and tied parameters so
    if hasattr(plain, "weight_mask"):
        set_mask(layer, plain.weight_mask)


class _Activations:
    """Sees to it that each weighted layer reads codes of the width that it asks for."""

    def __init__(self, model: fx.GraphModule, reads: dict[fx.Node, int | None]) -> None:
        self.model, self.reads = model, reads
        self.calls = Counter(node.target for node in model.graph.nodes)
        self.hidden: set[fx.Node] = set()  # all that comes after a weighted layer
        for node in model.graph.nodes:
            if any(source in reads or source in self.hidden for source in node.all_input_nodes):
                self.hidden.add(node)

    def quantize(self, input_bits: Bits) -> None:
        self._resolve_in_place_relus()
        wanted: dict[fx.Node, list[int]] = {}
        for layer, bits in self.reads.items():
            if bits := bits if layer in self.hidden else checked(input_bits):
                for source in self._sources(layer.all_input_nodes[0], layer):
                    wanted.setdefault(source, []).append(bits)
        for source, widths in wanted.items():
            self._quantize(source, max(widths))

    def _sources(self, node: fx.Node, layer: fx.Node) -> list[fx.Node]:
        """The nodes to quantise so that `layer` reads codes from `node`."""
        kind = kind_of(node)
        # As in the zoo, a dense layer reads averages as they are: rounding them loses accuracy.
        sums = kind in AVERAGES and isinstance(module_of(layer), nn.Linear)
        if kind in RESHAPES | SELECTIONS or sums:
            return self._sources(node.all_input_nodes[0], layer)
        if kind in CONCATENATIONS:
            return [
                source for part in node.all_input_nodes for source in self._sources(part, layer)
            ]
        return [] if kind == "bitplanes" else [node]

    def _quantize(self, node: fx.Node, bits: int) -> None:
        if node not in self.hidden and node not in self.reads:
            self._append(node, quantizer(bits, InputQuantizer))
        elif kind_of(node) == "relu" or (bits == 1 and kind_of(node) in RELUS):
            follows_sum = kind_of(node.all_input_nodes[0]) == "add"
            layer = activation(bits, window=2.0 if follows_sum else 1.0)
            _replace(self.model, node, layer, keep_name=self.calls[node.target] == 1)
        elif bits == 1 and kind_of(node) in _CENTRED:
            self._append(node, activation(1))
        else:
            self._append(node, quantizer(bits, RangeQuantizer))

    def _append(self, node: fx.Node, layer: nn.Module) -> None:
        with self.model.graph.inserting_after(node):
            new = self.model.graph.call_module(_add(self.model, node, layer), (node,))
        node.replace_all_uses_with(new, lambda user: user is not new)

    def _resolve_in_place_relus(self) -> None:
        """Makes later readers of a tensor that a ReLU overwrote read the ReLU, as a quantiser in
        its place will leave that tensor alone."""
        for node in self.model.graph.nodes:
            in_place = (
                node.kwargs.get("inplace")
                or getattr(module_of(node), "inplace", False)
                or node.target in ("relu_", torch.relu_)
            )
            if in_place and kind_of(node) in RELUS:
                node.all_input_nodes[0].replace_all_uses_with(node, node.__lt__)


def _add(model: fx.GraphModule, node: fx.Node, layer: nn.Module) -> str:
    name = f"{node.name}_{'dropout' if node.target in _DROPOUTS else 'quant'}"
    while hasattr(model, name):
        name += "_"
    model.add_submodule(name, layer)
    return name


def _replace(
    model: fx.GraphModule, node: fx.Node, layer: nn.Module, keep_name: bool = False
) -> None:
    """Makes `node` call `layer`. A module that is called in several places gets one for each."""
    if keep_name and node.op == "call_module":
        model.set_submodule(str(node.target), layer)
    else:
        node.target = _add(model, node, layer)
    node.op, node.args, node.kwargs = "call_module", (node.all_input_nodes[0],), {}
