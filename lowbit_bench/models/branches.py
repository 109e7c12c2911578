"""The residual branches of a traced model, found from its sums and not from its classes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import fx

from lowbit_bench.models.blocks import QUANTIZED
from lowbit_bench.models.tracing import kind_of, module_of


@dataclass(frozen=True)
class Branch:
    """What lies between a fork and the sum that closes it."""

    sum: fx.Node
    nodes: list[fx.Node]
    layers: list[str]
    shortcut: fx.Node | None  # the sum's operand that passes unchanged, if the rest can be skipped

    @property
    def result(self) -> fx.Node:
        return self.nodes[-1]

    def remove(self) -> None:
        # A copy, since what follows may work in place.
        self.sum.op, self.sum.target, self.sum.args = "call_function", torch.clone, (self.shortcut,)
        for node in reversed(self.nodes):
            node.graph.erase_node(node)


def layer_names(nodes: Iterable[fx.Node]) -> list[str]:
    """Of the linear and convolutional layers, in running order."""
    calls = (str(node.target) for node in nodes if type(module_of(node)) in QUANTIZED)
    return list(dict.fromkeys(calls))


def residual_branches(model: fx.GraphModule) -> list[Branch]:
    """The innermost ones, so that no layer is in two."""
    order = list(model.graph.nodes)
    calls = Counter(node.target for node in order if node.op == "call_module")
    before: dict[fx.Node, set[fx.Node]] = {}  # all that a node depends on, and the node
    found: list[Branch] = []
    taken: set[str] = set()
    for node in order:
        before[node] = {node}.union(*(before[source] for source in node.all_input_nodes))
        if kind_of(node) != "add" or len(node.all_input_nodes) != 2 or node.kwargs:
            continue
        early, late = sorted(node.all_input_nodes, key=_source)
        inside = before[_source(early)] ^ before[late]
        nodes = sorted(inside)
        layers = layer_names(nodes)
        if not layers or taken.intersection(layers):
            continue
        private = all(user is node or user in inside for each in nodes for user in each.users)
        private &= all(calls[name] == 1 for name in layers)
        skippable = private and _source(early) in before[late]
        found.append(Branch(node, nodes, layers, early if skippable else None))
        taken.update(layers)
    return found


def _source(node: fx.Node) -> fx.Node:
    return _source(node.all_input_nodes[0]) if kind_of(node) == "identity" else node
