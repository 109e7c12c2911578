"""The integer graph, between training and targets. It needs NumPy, not torch."""

from lowbit_bench.graph.costs import LayerCost, layer_costs, total_costs
from lowbit_bench.graph.file import pack, unpack
from lowbit_bench.graph.graph import Graph

__all__ = ["Graph", "LayerCost", "layer_costs", "pack", "total_costs", "unpack"]
