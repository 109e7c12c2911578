"""Long-lived Ray workers, on this machine or on a cluster. Ray is imported when they start."""

from lowbit_bench.search.cluster.demand import Demand
from lowbit_bench.search.cluster.pool import RayPool

__all__ = ["Demand", "RayPool"]
