"""A data set as raw arrays in three splits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lowbit_bench.data import mapped

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Split:
    x: np.ndarray  # raw samples, uint8 or float32, channels first; may be mapped from disk
    y: np.ndarray  # int64 positions in `Dataset.classes`

    def __len__(self) -> int:
        return len(self.y)

    def __reduce__(self) -> tuple[Any, ...]:
        # A mapped split is pickled as the name of its file; NumPy would read all of it.
        key = mapped.key_of(self.x)
        return (_reopen, (key, self.y)) if key else (Split, (self.x, self.y))


def _reopen(key: str, y: np.ndarray) -> Split:
    return Split(mapped.load(key), y)


@dataclass(frozen=True)
class Dataset:
    """Models see (x - mean) / std. Artifacts take raw x, with that step folded in."""

    name: str
    train: Split
    val: Split
    test: Split
    classes: tuple[str, ...]
    mean: np.ndarray  # float32, one value for each channel (axis 1 of x)
    std: np.ndarray
    fingerprint: str  # of everything here that can change a result
    augment: "Callable[[torch.Tensor], torch.Tensor] | None" = None  # on normalised batches
    stand_in: bool = False  # it replaces a set that is missing, so its sweeps take another name
    pretrain: Split | None = None  # the training samples, then more that have the label -1

    def __repr__(self) -> str:
        return (
            f"<Dataset {self.name}: {len(self.train)} train, {len(self.val)} val, "
            f"{len(self.test)} test; {self.train.x.dtype} {self.shape}; "
            f"{len(self.classes)} classes>"
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one sample."""
        return self.train.x.shape[1:]

    @property
    def mapped_keys(self) -> list[str]:
        """The cache files that a machine must hold before it can unpickle this set."""
        splits = (self.train, self.val, self.test, self.pretrain)
        keys = (mapped.key_of(split.x) for split in splits if split)
        return [key for key in keys if key]

    def normalize(self, x: "torch.Tensor") -> "torch.Tensor":
        """A raw batch as the model sees it, on the same device."""
        import torch

        def channels(values: np.ndarray) -> "torch.Tensor":
            tensor = torch.tensor(values).view(-1, *[1] * (x.ndim - 2))
            # A blocking copy would make a GPU finish all its work first, at every batch.
            return tensor if x.is_cpu else tensor.to(x.device, non_blocking=True)

        x = x.float()
        return (x - channels(self.mean) if self.mean.any() else x) / channels(self.std)
