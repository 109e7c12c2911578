"""A PyTorch data set, read once, item by item."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from lowbit_bench.data import mapped, pixels
from lowbit_bench.data.assemble import Normalize
from lowbit_bench.data.augment import Augment
from lowbit_bench.data.dataset import Dataset
from lowbit_bench.data.from_arrays import arrays
from lowbit_bench.data.splitting import DEFAULT_SHARE, is_share
from lowbit_bench.errors import LowbitError

_ITEMS_READ_TWICE = 16


def from_torch(
    dataset: Any,
    *,
    val: Any = DEFAULT_SHARE,
    test: Any = DEFAULT_SHARE,
    groups: ArrayLike | None = None,
    classes: Sequence[str] | None = None,
    normalize: Normalize = None,
    augment: Augment = None,
    name: str | None = None,
) -> Dataset:
    """A map-style or iterable data set of `(x, label)`, with x a tensor, array or PIL image.

    `val` and `test` are shares or data sets. `classes` defaults to `dataset.classes`.
    """
    return arrays(
        *_read(dataset, "train"),
        val=val if is_share(val) else _read(val, "val"),
        test=test if is_share(test) else _read(test, "test"),
        groups=groups,
        classes=_class_names(dataset) if classes is None else classes,
        normalize=normalize,
        augment=augment,
        name=name or type(dataset).__name__,
    )


def _class_names(dataset: Any) -> Sequence[str] | None:
    while not hasattr(dataset, "classes") and hasattr(dataset, "dataset"):  # a Subset
        dataset = dataset.dataset
    return getattr(dataset, "classes", None)


def _read(dataset: Any, part: str) -> tuple[np.ndarray, list[Any]]:
    """Spools the samples to a file without a name, as there may be more than memory holds."""
    head = [x.copy() for x, _ in islice(_samples(dataset, part), _ITEMS_READ_TWICE)]
    if not head:
        raise LowbitError(f"The {part} set is empty.")
    labels = []
    with tempfile.TemporaryFile(dir=mapped.folder()) as spool:
        for index, (x, label) in enumerate(_samples(dataset, part)):
            if (x.shape, x.dtype) != (head[0].shape, head[0].dtype):
                raise LowbitError(
                    f"Item {index} of the {part} set is {x.dtype} of shape {x.shape}, but item 0 "
                    f"is {head[0].dtype} of shape {head[0].shape}."
                )
            if index < len(head) and x.tobytes() != head[index].tobytes():
                raise LowbitError(
                    f"Item {index} of the {part} set differs each time it is read. Take out "
                    "shuffling and random transforms, and pass augment= for those."
                )
            spool.write(x.tobytes())
            labels.append(label)
        spool.flush()
        return np.memmap(spool, head[0].dtype, "r", shape=(len(labels), *head[0].shape)), labels


def _samples(dataset: Any, part: str) -> Iterator[tuple[np.ndarray, Any]]:
    if hasattr(dataset, "batch_sampler"):
        raise LowbitError(f"The {part} set is a DataLoader. Pass its `.dataset`.")
    if isinstance(dataset, Iterable) and not isinstance(dataset, Iterator):
        items = iter(dataset)
    elif hasattr(dataset, "__len__"):
        items = (dataset[index] for index in range(len(dataset)))
    else:
        raise LowbitError(f"The {part} set must be a torch Dataset, got {type(dataset).__name__}.")
    for index, item in enumerate(items):
        try:
            sample = _sample(item)
        except (TypeError, ValueError, RuntimeError) as error:
            raise LowbitError(f"Item {index} of the {part} set is unusable: {error}") from None
        yield sample


def _sample(item: Any) -> tuple[np.ndarray, Any]:
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise TypeError("it is not an (x, label) pair")
    x, label = item
    if isinstance(x, Image.Image):
        x = pixels.to_array(x, pixels.natural_mode(x), (x.height, x.width))
    x = np.asarray(x)
    if x.dtype.kind not in "biuf" or not x.size:
        raise TypeError("its x does not hold numbers")
    if np.asarray(label).size != 1:
        raise ValueError("its label is not a single class")
    return x, np.asarray(label).item()
