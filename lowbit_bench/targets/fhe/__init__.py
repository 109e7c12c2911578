"""Encrypted inference with Concrete.

planner, tables, builder   graph -> circuit       mlir      circuit -> Concrete's input
circuit, client            its simulation         latency   its estimated time
device, runs, child        the processes          worker, environment   run by other Pythons
"""

from lowbit_bench.targets.fhe.target import FHE

__all__ = ["FHE"]
