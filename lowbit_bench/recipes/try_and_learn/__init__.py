"""Try-and-learn filter pruning (Huang et al. 2018, arXiv 1801.07365)."""

from lowbit_bench.recipes.try_and_learn.recipe import TryAndLearn

__all__ = ["TryAndLearn"]
