"""Traces a model with torch.fx and lowers it call by call, beside a real run that gives shapes."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from brevitas.quant_tensor import QuantTensor
from torch import fx, nn

from lowbit_bench.data.dataset import Dataset
from lowbit_bench.errors import LowbitError, Unsupported
from lowbit_bench.graph import Graph, ops
from lowbit_bench.lowering import functions
from lowbit_bench.lowering.builder import Builder
from lowbit_bench.lowering.modules import LayerCall
from lowbit_bench.lowering.value import Value, graph_shape

_BATCH = 3  # more than one, so that an op that mixes samples shows in the shapes
_SOFTMAXES = {"softmax", "log_softmax", "Softmax", "LogSoftmax"}
_QUERIES = {"size", "dim", "numel", "getattr"}


def lower(model: nn.Module, data: Dataset) -> Graph:
    """The model as a graph on raw samples of `data`. Raises Unsupported, naming op and place."""
    raw = np.resize(data.train.x[:_BATCH], (_BATCH, *data.train.x.shape[1:]))
    shape = raw.shape[1:]
    build = Builder()
    source = build.emit(ops.Input(shape=graph_shape(shape), dtype=raw.dtype.name))
    mean, std = (np.ravel(v).astype(np.float64) for v in (data.mean, data.std))
    normalised = build.plain(source, shape).mapped(1 / std, -mean / std)

    with _evaluating(model):
        lowering = _Lowering(model, build)
        scores = lowering.scores(data.normalize(torch.from_numpy(raw)), normalised)
    last = build.as_float(build.laid_out(scores)).node
    nodes = _needed(build.nodes, last)
    return Graph(nodes=nodes, input_shape=shape, output_shape=scores.shape, classes=data.classes)


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        if isinstance(module, nn.Sequential):
            return False
        # A user's subclass with a forward of its own is not the layer that we know.
        home = type(module).forward.__module__ or ""  # a GraphModule's has none
        ours = home.startswith("lowbit_bench.") and LayerCall.knows(module)
        return ours or home.startswith(("torch.nn.", "brevitas.nn."))


class _Lowering(fx.Interpreter):
    def __init__(self, model: nn.Module, build: Builder) -> None:
        root = nn.Sequential(model)  # so that a model that is a single layer is a call too
        try:
            graph = _Tracer().trace(root)
        except Exception as error:
            raise Unsupported(f"torch.fx cannot trace the model: {error}") from error
        super().__init__(root, garbage_collect_values=False, graph=graph)
        self.extra_traceback = False
        self.build = build
        # Keyed by the tensor's identity, so that an in-place op changes it for all later readers.
        self.values: dict[int, Value] = {}

    def scores(self, example: torch.Tensor, value: Value) -> Value:
        self.values[id(example)] = value
        scores = self.values.get(id(self.run(example)))
        if scores is None:
            raise Unsupported("The model must return one tensor of class scores.")
        return scores

    def run_node(self, node: fx.Node) -> Any:
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        operands, options = self._symbolic(args), self._symbolic(kwargs)
        name, place = self._describe(node)
        try:
            result = super().run_node(node)
        except Exception as error:
            raise LowbitError(
                f"The model fails on this data at {place} ({name}): {error}"
            ) from error
        reads_input = any(id(self.env[source]) in self.values for source in node.all_input_nodes)
        is_tensor = isinstance(result, torch.Tensor | QuantTensor)
        if node.op == "output" or not reads_input or (name in _QUERIES and not is_tensor):
            return result
        self.build.label = place
        try:
            if not is_tensor or result.shape[:1] != (_BATCH,) or len(result.shape) < 2:
                raise Unsupported("it does not give one tensor for each sample")
            value = self._lower(node, name, args, result, operands, options)
        except Unsupported as error:
            raise Unsupported(f"Cannot lower {name} at {place}: {error}.") from None
        if len(node.users) > 1 and len(value.terms) > 1:
            value = self.build.as_float(value)  # or every reader would add the terms up again
        self.values[id(result)] = value
        return result

    def _lower(
        self, node: fx.Node, name: str, args: Any, result: Any, operands: Any, options: Any
    ) -> Value:
        if name in _SOFTMAXES and result.ndim == 2 and all(u.op == "output" for u in node.users):
            return operands[0]  # it keeps the order of the classes, so the artifact gives logits
        if name == "getattr" and args[1] in ("value", "tensor", "data"):
            return operands[0]
        if node.op == "call_module":
            call = LayerCall(self.build, args[0] if args else None, result)
            return call.lower(self.fetch_attr(str(node.target)), *operands, **options)
        if node.target not in functions.RULES:
            raise Unsupported("the integer graph has no such operation")
        rule = functions.RULES[node.target]
        arguments = (self.build, tuple(result.shape[1:]), *operands)
        try:
            inspect.signature(rule).bind(*arguments, **options)
        except TypeError as error:
            raise Unsupported(f"this form of the call is not supported ({error})") from None
        return rule(*arguments, **options)

    def _symbolic(self, argument: Any) -> Any:
        if isinstance(argument, torch.Tensor | QuantTensor):  # a QuantTensor is a tuple too
            return self.values.get(id(argument), argument)
        if isinstance(argument, dict):
            return {name: self._symbolic(item) for name, item in argument.items()}
        if isinstance(argument, list | tuple):
            return [self._symbolic(item) for item in argument]
        return argument

    def _describe(self, node: fx.Node) -> tuple[str, str]:
        """The op's name, and its place in the user's model."""
        if node.op == "call_module":
            name = type(self.fetch_attr(str(node.target))).__name__
            return name, str(node.target).partition(".")[2] or "the model"
        paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        owner = paths[-1].partition(".")[2] if paths else ""
        name = getattr(node.target, "__name__", str(node.target))
        return name, f"{owner}.forward".lstrip(".") + f":{node.name}"


def _needed(nodes: list[ops.Node], last: int) -> tuple[ops.Node, ...]:
    """The nodes that `last` depends on, renumbered."""
    kept = {0, last}
    for position in range(last, 0, -1):
        if position in kept:
            kept.update(nodes[position].inputs)
    order = {old: new for new, old in enumerate(sorted(kept))}
    return tuple(
        nodes[old].model_copy(update={"inputs": tuple(order[i] for i in nodes[old].inputs)})
        for old in order
    )
