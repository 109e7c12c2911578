"""Mixed precision by differentiable architecture search (Wu et al. 2018, arXiv 1812.00090)."""

from lowbit_bench.recipes.dnas.recipe import DNAS

__all__ = ["DNAS"]
