"""The last step of every loader: normalisation, augmentation and the fingerprint."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from lowbit_bench.data import mapped
from lowbit_bench.data.augment import Augment, chain
from lowbit_bench.data.dataset import Dataset, Split
from lowbit_bench.errors import LowbitError

Normalize = Literal["standard", "none"] | tuple[ArrayLike, ArrayLike] | None


def assemble(
    name: str,
    splits: dict[str, Split],
    classes: Sequence[str],
    normalize: Normalize,
    augment: Augment,
    stand_in: bool = False,
) -> Dataset:
    train, val, test = splits["train"], splits["val"], splits["test"]
    for part, split in splits.items():
        if (split.x.shape[1:], split.x.dtype) != (train.x.shape[1:], train.x.dtype):
            raise LowbitError(
                f"The {part} samples are {split.x.dtype} of shape {split.x.shape[1:]}, but the "
                f"training samples are {train.x.dtype} of shape {train.x.shape[1:]}."
            )
    mean, std = _mean_and_std(train.x, normalize)
    steps = chain(augment, train.x.shape[1:])
    content = {
        "splits": [[mapped.digest(s.x), mapped.digest(s.y)] for s in (train, val, test)],
        "classes": list(classes),
        "normalize": [mean.tolist(), std.tolist()],
        "augment": steps.describe() if steps else None,
    }
    fingerprint = mapped.hash_json(content)
    return Dataset(name, train, val, test, tuple(classes), mean, std, fingerprint, steps, stand_in)


def _mean_and_std(x: np.ndarray, normalize: Normalize) -> tuple[np.ndarray, np.ndarray]:
    """In raw units, one for each channel."""
    full_scale = 255 if x.dtype == np.uint8 else 1
    match normalize:
        case None:
            pair = np.array([[0], [full_scale]])
        case str("none"):
            pair = np.array([[0], [1]])
        case str("standard"):
            pair = _measure(x)
        case (mean, std):
            pair = _given(mean, std, x) * full_scale
        case _:
            raise LowbitError(
                f'normalize must be "standard", "none" or (mean, std), got {normalize!r}.'
            )
    means, stds = np.broadcast_to(pair, (2, x.shape[1])).astype(np.float32, order="C")
    return means, stds


def _given(mean: ArrayLike, std: ArrayLike, x: np.ndarray) -> np.ndarray:
    channels = x.shape[1]
    try:
        pair = np.array([np.broadcast_to(np.ravel(v), channels) for v in (mean, std)], float)
    except (TypeError, ValueError):
        raise LowbitError(f"normalize needs 1 or {channels} numbers for mean and std.") from None
    if not np.isfinite(pair).all() or (pair[1] <= 0).any():
        raise LowbitError(f"normalize needs finite means and stds above 0, got {(mean, std)}.")
    if x.dtype == np.uint8 and (pair > 1).any():
        raise LowbitError("For bytes, normalize=(mean, std) applies after x / 255. Divide by 255.")
    return pair


def _measure(x: np.ndarray) -> np.ndarray:
    """Two passes, since a sum of squares loses the spread of a column with a large offset."""
    axes = (0, *range(2, x.ndim))
    count = x.size // x.shape[1]
    mean = sum(c.sum(axes, np.float64, keepdims=True) for c in mapped.chunks(x)) / count
    std = np.sqrt(sum(np.square(c - mean).sum(axes) for c in mapped.chunks(x)) / count)
    constant = std <= np.abs(np.ravel(mean)) * 1e-12
    return np.stack([np.ravel(mean), np.where(constant, 1, std)])
