"""Arrays in the cache folder, named by their content and mapped into memory, not read."""

import hashlib
import json
import math
import mmap
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from lowbit_bench.errors import LowbitError
from lowbit_bench.paths import cache_dir, trim

MEMORY_LIMIT = 2**30  # a split of more bytes than this stays on disk
CHUNK_BYTES = 2**24


def folder() -> Path:
    return cache_dir("data")


def path(key: str) -> Path:
    return folder() / f"{key}.npy"


def slices(count: int, sample_bytes: int) -> Iterator[slice]:
    """Covers `count` samples in pieces that are small in memory."""
    step = max(1, CHUNK_BYTES // max(1, sample_bytes))
    return (slice(start, start + step) for start in range(0, count, step))


def chunks(x: np.ndarray) -> Iterator[np.ndarray]:
    return (x[rows] for rows in slices(len(x), x[:1].nbytes))


def digest(x: np.ndarray) -> str:
    """A hash of an array's type, shape and values: the same in memory as on disk."""
    if key := key_of(x):
        return key
    content = _hasher(x.shape, x.dtype)
    for chunk in chunks(x):
        content.update(np.ascontiguousarray(chunk).data)
    return content.hexdigest()


def hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def key_of(x: np.ndarray) -> str | None:
    """The key of `x` if it is a whole file of the cache, and not a view of one."""
    if not isinstance(x, np.memmap) or not isinstance(x.base, mmap.mmap) or not x.filename:
        return None
    file = Path(x.filename)
    return file.stem if file.resolve().parent == folder().resolve() else None


def once(origin: object, make: Callable[[], str]) -> np.ndarray:
    """The array that `make` saves, made only once for equal `origin` (any JSON value)."""
    note = folder() / f"{hash_json(origin)}.key"
    try:
        x = load(note.read_text())
        note.touch()
    except (OSError, LowbitError):
        key = make()
        note.write_text(key)
        x = load(key)
    return x if x.nbytes > MEMORY_LIMIT else np.array(x)


def stamp(file: str | Path) -> str:
    """Changes whenever the file does, at a fraction of the cost of reading it."""
    try:
        status = os.stat(file)  # noqa: PTH116 (a Path for each of a million images is slow)
    except OSError as error:
        raise LowbitError(f"{file} cannot be read: {error.strerror}.") from None
    return f"{file} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def collect(
    pieces: Iterable[np.ndarray],
    shape: tuple[int, ...],
    dtype: np.dtype,
    origin: Callable[[], object],
) -> np.ndarray:
    """Joins consecutive pieces: in memory if the whole is small, else `once` on disk."""
    if math.prod(shape) * dtype.itemsize > MEMORY_LIMIT:
        return once(origin(), lambda: save(pieces, shape, dtype))
    whole, start = np.empty(shape, dtype), 0
    for piece in pieces:
        whole[start : start + len(piece)] = piece
        start += len(piece)
    return whole


def save(pieces: Iterable[np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> str:
    """Writes consecutive pieces as one array and returns its key. Readers never see a part."""
    trim(folder())
    needed, free = math.prod(shape) * dtype.itemsize, shutil.disk_usage(folder()).free
    if needed > free:
        raise LowbitError(
            f"Caching this data takes {needed / 1e9:.1f} GB, but {folder()} has "
            f"{free / 1e9:.1f} GB free. Point $LOWBIT_BENCH_CACHE at a larger disk."
        )
    content = _hasher(shape, dtype)
    with tempfile.TemporaryDirectory(dir=folder()) as scratch:
        partial = Path(scratch, "partial")
        with partial.open("wb") as file:
            header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for piece in pieces:
                values = np.ascontiguousarray(piece, dtype).data
                content.update(values)
                file.write(values)
        partial.replace(path(content.hexdigest()))
    return content.hexdigest()


def load(key: str) -> np.ndarray:
    try:
        x = np.load(path(key), mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise LowbitError(f"The cached data {path(key)} cannot be read: {error}") from None
    path(key).touch()  # marks it as in use
    return x


def _hasher(shape: tuple[int, ...], dtype: np.dtype) -> "hashlib._Hash":
    return hashlib.sha256(f"{dtype.str} {shape}".encode())
