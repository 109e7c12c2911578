"""What each weighted layer costs, counted from the graph."""

from dataclasses import dataclass

import numpy as np

from lowbit_bench.graph.graph import Graph
from lowbit_bench.graph.ops import Conv, Grid


@dataclass(frozen=True)
class LayerCost:
    node: int
    name: str
    outputs: int  # neurons or filters
    weights: int
    weight_bits: int
    input_bits: int
    sparsity: float  # share of weights that are zero
    weight_bytes: int  # at `weight_bits` each, without scales or alignment
    activation_bytes: int  # input and output, at their bit-widths
    macs: int
    bit_ops: int  # MACs x weight bits x input bits


def layer_costs(graph: Graph) -> list[LayerCost]:
    costs = []
    for position, node in enumerate(graph.nodes):
        if not isinstance(node, Conv):
            continue
        source, sums = graph.types[node.inputs[0]], graph.types[position]
        # Sums are rescaled as they are made, so what stays in memory is the consumer's output.
        kept = graph.types[min(graph.consumers(position), default=position)]
        weight_bits, input_bits = _bits(node.weight_grid), _bits(source.grid)
        macs = sums.size * node.fan_in
        costs.append(
            LayerCost(
                node=position,
                name=node.label,
                outputs=sums.shape[0],
                weights=node.weight.size,
                weight_bits=weight_bits,
                input_bits=input_bits,
                sparsity=float(np.mean(node.weight == 0)),
                weight_bytes=-(-node.weight.size * weight_bits // 8),
                activation_bytes=-(-(source.size * input_bits + kept.size * _bits(kept.grid)) // 8),
                macs=macs,
                bit_ops=macs * weight_bits * input_bits,
            )
        )
    return costs


def total_costs(layers: list[LayerCost]) -> dict[str, int]:
    """Nothing for a model without weighted layers."""
    names = ("macs", "bit_ops") if layers else ()
    return {name: sum(getattr(layer, name) for layer in layers) for name in names}


def _bits(grid: Grid | None) -> int:
    return grid.bits if grid else 32
