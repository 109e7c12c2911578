"""A user's own arrays."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lowbit_bench.data import mapped
from lowbit_bench.data.assemble import Normalize, assemble
from lowbit_bench.data.augment import Augment
from lowbit_bench.data.dataset import Dataset, Split
from lowbit_bench.data.splitting import (
    DEFAULT_SHARE,
    clean_labels,
    encode_labels,
    is_share,
    plan_splits,
)
from lowbit_bench.errors import LowbitError


def arrays(
    x: ArrayLike,
    y: ArrayLike,
    *,
    val: float | tuple[ArrayLike, ArrayLike] = DEFAULT_SHARE,
    test: float | tuple[ArrayLike, ArrayLike] = DEFAULT_SHARE,
    groups: ArrayLike | None = None,
    classes: Sequence[str] | None = None,
    normalize: Normalize = None,
    augment: Augment = None,
    name: str = "arrays",
) -> Dataset:
    """Samples `x`, channels first, with labels `y` that are whole numbers or text.

    `val` and `test` are shares of the rows, or `(x, y)` pairs. Rows with the same value in
    `groups` stay in one split. Bytes reach the model as x / 255, other numbers as they are.
    """
    given = {"train": (x, y), "val": val, "test": test}
    samples, labels = {}, {}
    for part, pair in given.items():
        if not is_share(pair):
            samples[part], labels[part] = _checked(pair, part)
    labels, names = encode_labels(labels, classes)
    splits = {
        part: Split(take(samples[source], rows, source), labels[source][rows])
        for part, (source, rows) in plan_splits(labels, val, test, groups).items()
    }
    return assemble(name, splits, names, normalize, augment)


def _checked(pair: Any, part: str) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise LowbitError(f"{part}= must be a share such as 0.1, or an (x, y) pair.")
    if np.ma.is_masked(pair[0]):
        raise LowbitError(f"The {part} x holds masked values. Fill them in or remove the rows.")
    try:
        x = np.asarray(pair[0])
        if x.dtype == object:  # such as a DataFrame with columns of several types
            x = x.astype(np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise LowbitError(f"The {part} x is not an array of numbers: {error}") from None
    if x.dtype.kind not in "biuf":
        raise LowbitError(f"The {part} x must hold numbers, got {x.dtype}.")
    if x.ndim == 0 or x.size == 0:
        raise LowbitError(f"The {part} x holds no samples: its shape is {x.shape}.")
    y = clean_labels(pair[1], f"The {part} y")
    if len(x) != len(y):
        raise LowbitError(f"The {part} set has {len(x)} samples but {len(y)} labels.")
    return (x[:, None] if x.ndim == 1 else x), y


def take(x: np.ndarray, rows: np.ndarray, part: str) -> np.ndarray:
    """Copies rows piece by piece, so `x` may be mapped from a file that is larger than memory."""
    dtype = np.dtype(np.uint8 if x.dtype == np.uint8 else np.float32)

    def pieces() -> Iterator[np.ndarray]:
        for some in mapped.slices(len(rows), x[0].nbytes):
            with np.errstate(over="ignore"):
                piece = x[rows[some]].astype(dtype, copy=False)
            if dtype == np.float32 and not np.isfinite(piece).all():
                row, *place = np.argwhere(~np.isfinite(piece))[0].tolist()
                index = (int(rows[some][row]), *place)
                fault = "missing" if math.isnan(x[index]) else "too large for float32"
                raise LowbitError(f"The {part} x{list(index)} is {fault} ({x[index]}).")
            yield piece

    shape = (len(rows), *x.shape[1:])
    return mapped.collect(pieces(), shape, dtype, lambda: [mapped.digest(x), mapped.digest(rows)])
