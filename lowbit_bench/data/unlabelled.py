"""Images without labels, beside a labelled set."""

import hashlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from lowbit_bench.data import mapped, pixels
from lowbit_bench.data.dataset import Dataset, Split
from lowbit_bench.data.from_arrays import take
from lowbit_bench.data.from_images import Decoder, walk
from lowbit_bench.errors import LowbitError

NO_LABEL = -1


def with_unlabelled(data: Dataset, images: ArrayLike | str | Path) -> Dataset:
    """`data` with more images to pre-train on: a folder, or an array like `data.train.x`.

    Copies of validation or test images are left out.
    """
    x = _decoded(images, data) if isinstance(images, str | Path) else _checked(images, data)
    held_out = set(chain(_hashes(data.val.x), _hashes(data.test.x)))
    rows = np.flatnonzero([each not in held_out for each in _hashes(x)])
    if copies := len(x) - len(rows):
        print(f"Left out {copies} copies of validation or test images.", file=sys.stderr)
    before = data.pretrain or data.train
    pieces = chain(
        mapped.chunks(before.x), (x[rows[s]] for s in mapped.slices(len(rows), x[0].nbytes))
    )
    fingerprint = mapped.hash_json([data.fingerprint, mapped.digest(x)])
    shape = (len(before) + len(rows), *data.shape)
    joined = mapped.collect(pieces, shape, x.dtype, lambda: ["pretrain", fingerprint])
    labels = np.concatenate([before.y, np.full(len(rows), NO_LABEL)])
    return replace(data, pretrain=Split(joined, labels), fingerprint=fingerprint)


def _checked(images: ArrayLike, data: Dataset) -> np.ndarray:
    x, like = np.asarray(images), data.train.x
    same_kind = x.dtype.kind in "biuf" and (x.dtype == np.uint8) == (like.dtype == np.uint8)
    if not x.size or x.shape[1:] != data.shape or not same_kind:
        raise LowbitError(
            f"The unlabelled samples must be {like.dtype} of shape {data.shape}, like the training "
            f"samples; got an array of {x.dtype} and shape {x.shape}."
        )
    return x if x.dtype == np.uint8 else take(x, np.arange(len(x)), "unlabelled")


def _decoded(folder: str | Path, data: Dataset) -> np.ndarray:
    if data.train.x.dtype != np.uint8 or len(data.shape) != 3 or data.shape[0] not in (1, 3):
        raise LowbitError(f"{data.name} holds no grey or RGB bytes. Give the images as an array.")
    root = str(Path(folder).expanduser().resolve())
    files = [file for file in walk(root) if file.lower().endswith(pixels.SUFFIXES)]
    if not files:
        raise LowbitError(f"{root} holds no images ({' '.join(pixels.SUFFIXES)}).")
    return Decoder(files, data.shape[1:], "L" if data.shape[0] == 1 else "RGB").read(files)


def _hashes(x: np.ndarray) -> Iterator[bytes]:
    return (hashlib.sha256(sample.tobytes()).digest() for sample in x)
