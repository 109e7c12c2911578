"""Data sets as raw arrays in three splits. Only augmenting and `from_torch` need torch."""

from lowbit_bench.data.augment import Crop, Flip
from lowbit_bench.data.dataset import Dataset, Split
from lowbit_bench.data.from_arrays import arrays
from lowbit_bench.data.named import checkerboard, fashion_mnist, mnist

__all__ = [
    "Crop",
    "Dataset",
    "Flip",
    "Split",
    "arrays",
    "checkerboard",
    "fashion_mnist",
    "mnist",
]
