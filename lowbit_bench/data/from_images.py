"""A folder of images, with one subfolder for each class."""

import os
import sys
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lowbit_bench.data import mapped, pixels
from lowbit_bench.data.assemble import Normalize, assemble
from lowbit_bench.data.augment import Augment
from lowbit_bench.data.dataset import Dataset, Split
from lowbit_bench.data.splitting import (
    DEFAULT_SHARE,
    encode_labels,
    is_share,
    plan_splits,
    require_apart,
)
from lowbit_bench.errors import LowbitError

SPLIT_FOLDERS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini")
_MOST_PIXELS_UNASKED = 1024 * 1024


def image_folder(
    path: str | Path,
    *,
    size: int | tuple[int, int] | None = None,
    mode: Literal["L", "RGB"] | None = None,
    val: float | str | Path | None = None,
    test: float | str | Path | None = None,
    groups: Callable[[Path], str | int] | None = None,
    classes: Sequence[str] | None = None,
    normalize: Normalize = None,
    augment: Augment = None,
    name: str | None = None,
) -> Dataset:
    """Images in `path/<class>/`, or in `path/{train,val,test}/<class>/`.

    Images are stretched to `size` (height, width; default: the most common one). `val` and `test`
    are shares or folders. `groups` maps a file to a value whose files all stay in one split.
    """
    root = Path(path).expanduser().resolve()
    given = _locate_sets(root, val, test)
    files, labels = {}, {}
    for part, folder in given.items():
        if not is_share(folder):
            files[part], labels[part] = _list_images(Path(folder).expanduser().resolve())
    labels, names = encode_labels(labels, classes)
    members = {part: [groups(Path(file)) for file in files[part]] for part in files if groups}
    require_apart(members)
    plan = plan_splits(labels, given["val"], given["test"], members.get("train"))

    decoder = Decoder(files["train"], size, mode)
    splits = {
        part: Split(decoder.read([files[source][i] for i in rows]), labels[source][rows])
        for part, (source, rows) in plan.items()
    }
    return assemble(name or root.name, splits, names, normalize, augment)


def _locate_sets(root: Path, val: object, test: object) -> dict[str, Any]:
    """For each split, its folder or its share of the training folder."""
    found = {
        SPLIT_FOLDERS[entry.name.lower()]: Path(entry.path)
        for entry in visible_entries(root)
        if entry.name.lower() in SPLIT_FOLDERS and entry.is_dir()
    }
    # Without subfolders, "train" is a class: the vehicle.
    if "train" not in found or not any(entry.is_dir() for entry in visible_entries(found["train"])):
        found = {"train": root}
    asked = {part: value for part, value in {"val": val, "test": test}.items() if value is not None}
    return {"train": root, "val": DEFAULT_SHARE, "test": DEFAULT_SHARE} | found | asked


def _list_images(folder: Path) -> tuple[list[str], np.ndarray]:
    files: list[str] = []
    labels: list[str] = []
    left_out: list[str] = []
    for entry in visible_entries(folder):
        if not entry.is_dir():
            left_out.append(entry.path)
            continue
        before = len(files)
        for file in walk(entry.path):
            (files if file.lower().endswith(pixels.SUFFIXES) else left_out).append(file)
        if len(files) == before:
            raise LowbitError(f"{entry.path} holds no images ({' '.join(pixels.SUFFIXES)}).")
        # macOS and Linux spell accented names differently.
        labels += [unicodedata.normalize("NFC", entry.name)] * (len(files) - before)
    if not files:
        raise LowbitError(f"{folder} must hold one subfolder of images for each class.")
    if left_out:
        print(
            f"Left out {len(left_out)} file(s) that are not images in a class folder, such as "
            f"{left_out[0]}.",
            file=sys.stderr,
        )
    return files, np.array(labels)


def walk(folder: str) -> Iterator[str]:
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from walk(entry.path)
        else:
            yield entry.path


def visible_entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """Sorted, without hidden and system files."""
    try:
        with os.scandir(folder) as entries:
            shown = [e for e in entries if e.name[0] != "." and e.name.lower() not in _SYSTEM_FILES]
    except OSError as error:
        raise LowbitError(f"{folder} cannot be read as a folder: {error.strerror}.") from None
    return sorted(shown, key=lambda entry: entry.name)


class Decoder:
    """Decodes lists of files to one shape, which the training images and the options decide."""

    def __init__(self, training: list[str], size: Any, mode: str | None) -> None:
        if size is not None:
            size = tuple(size) if isinstance(size, list | tuple) else (size, size)
            if len(size) != 2 or not all(isinstance(n, int) and n > 0 for n in size):
                raise LowbitError(f"size must be a side or (height, width) in pixels, got {size}.")
        if mode not in (None, "L", "RGB"):
            raise LowbitError(f'mode must be "L" (grey) or "RGB", got {mode!r}.')
        self._training, self._size, self._mode = training, size, mode
        self._stamps = {file: mapped.stamp(file) for file in training}
        self._origin = mapped.hash_json([list(self._stamps.values()), size, mode])

    def read(self, files: list[str]) -> np.ndarray:
        stamps = [self._stamps.get(file) or mapped.stamp(file) for file in files]
        return mapped.once([self._origin, stamps], lambda: self._save(files))

    def _save(self, files: list[str]) -> str:
        mode, size = self._format
        print(f"Decoding {len(files):,} images into the cache", file=sys.stderr)
        images = (pixels.decode(file, mode, size)[None] for file in files)
        return mapped.save(images, (len(files), len(mode), *size), np.dtype(np.uint8))

    @cached_property
    def _format(self) -> tuple[str, tuple[int, int]]:
        if self._mode and self._size:
            return self._mode, self._size
        sizes, mode = pixels.survey(self._training)
        ((common, _),) = sizes.most_common(1)
        if not self._size:
            shown = f"{common[0]} x {common[1]}"
            if common[0] * common[1] > _MOST_PIXELS_UNASKED:
                raise LowbitError(f"The images are {shown}. Pass the size= that the model takes.")
            if len(sizes) > 1:
                print(f"Image sizes differ; using {shown}. Pass size= to choose.", file=sys.stderr)
        return self._mode or mode, self._size or common
