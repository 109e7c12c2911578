"""Batches on the training device."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lowbit_bench.data.dataset import Dataset, Split

_RESIDENT_SHARE = 0.2  # of a GPU's free memory; several trials may share the GPU
_VALUES_PER_BATCH = 2**19  # in evaluation, where a batch's size changes nothing but memory and time


class Batch(NamedTuple):
    x: Tensor  # normalised, not augmented
    y: Tensor
    rows: Tensor  # positions in the split, for anything kept per sample


class Feed:
    """One split. It lives on a GPU if it fits; otherwise each batch is read when it is due, so
    a split that is mapped from disk is never loaded whole."""

    def __init__(self, data: Dataset, split: Split, device: torch.device) -> None:
        self.data, self.split, self.device = data, split, device
        self.y = torch.tensor(split.y, device=device)
        self.resident = _uploaded(split.x, device) if _fits(split.x, device) else None

    def __len__(self) -> int:
        return len(self.split)

    def shuffled(self, size: int) -> Iterator[Batch]:
        """One epoch in near-equal batches of at most `size`, so that none is tiny."""
        return self._batches(torch.randperm(len(self)), self.steps(size))

    def steps(self, size: int) -> int:
        # Batch-norm cannot train on a single sample.
        return max(1, min(math.ceil(len(self) / size), len(self) // 2))

    def in_order(self) -> Iterator[Batch]:
        values = _VALUES_PER_BATCH * (16 if self.device.type == "cuda" else 1)
        size = max(1, min(1024, values // math.prod(self.split.x.shape[1:])))
        return self._batches(torch.arange(len(self)), max(1, math.ceil(len(self) / size)))

    def _batches(self, order: Tensor, count: int) -> Iterator[Batch]:
        on_device = order.to(self.device).tensor_split(count)
        for host_rows, rows in zip(order.tensor_split(count), on_device, strict=True):
            x = self._read(host_rows) if self.resident is None else self.resident[rows]
            yield Batch(self.data.normalize(x), self.y[rows].long(), rows)

    def _read(self, rows: Tensor) -> Tensor:
        x = torch.from_numpy(np.asarray(self.split.x[rows.numpy()]))
        if self.device.type == "cuda":
            x = x.pin_memory()  # so that the copy overlaps the step before
        return x.to(self.device, non_blocking=True)


def _fits(x: np.ndarray, device: torch.device) -> bool:
    return device.type == "cuda" and x.nbytes < _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]


def _uploaded(x: np.ndarray, device: torch.device) -> Tensor:
    """`x` on the device, copied in pieces so that the host never holds a second copy."""
    whole = torch.empty(x.shape, dtype=torch.tensor(x[:0]).dtype, device=device)
    rows = max(1, 2**26 // max(1, x[:1].nbytes))
    for start in range(0, len(x), rows):
        whole[start : start + rows] = torch.tensor(x[start : start + rows])
    return whole
