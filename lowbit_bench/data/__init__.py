"""Data sets as raw arrays in three splits. Nothing here imports torch until it augments."""

from lowbit_bench.data.augment import Crop, Flip
from lowbit_bench.data.dataset import Dataset, Split
from lowbit_bench.data.from_arrays import arrays
from lowbit_bench.data.from_csv import csv
from lowbit_bench.data.from_images import image_folder
from lowbit_bench.data.from_items import from_torch
from lowbit_bench.data.from_masks import segmentation_folder
from lowbit_bench.data.named import checkerboard, cifar10, fashion_mnist, mnist
from lowbit_bench.data.unlabelled import with_unlabelled

__all__ = [
    "Crop",
    "Dataset",
    "Flip",
    "Split",
    "arrays",
    "checkerboard",
    "cifar10",
    "csv",
    "fashion_mnist",
    "from_torch",
    "image_folder",
    "mnist",
    "segmentation_folder",
    "with_unlabelled",
]
