"""PyTorch and Brevitas models -> the integer graph."""

from lowbit_bench.lowering.trace import lower

__all__ = ["lower"]
