"""A folder of images, each with a mask that gives every pixel's class."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageOps

from lowbit_bench.data import mapped, pixels
from lowbit_bench.data.assemble import Normalize, assemble
from lowbit_bench.data.augment import Augment, Crop, Flip
from lowbit_bench.data.dataset import Dataset, Split
from lowbit_bench.data.from_images import SPLIT_FOLDERS, Decoder, visible_entries
from lowbit_bench.data.splitting import DEFAULT_SHARE, is_share, plan_splits, require_apart
from lowbit_bench.errors import LowbitError
from lowbit_bench.metrics import IGNORED

Pairs = list[tuple[str, str]]  # the files of an image and of its mask

MAX_SCORE_BYTES = 2**32  # a split's scores are held in memory, as float32 for each pixel and class
_MASK_VALUES = 2**16


def segmentation_folder(
    path: str | Path,
    *,
    classes: Sequence[str] | None = None,
    ignore: int | Sequence[int] | None = 255,
    size: int | tuple[int, int] | None = None,
    mode: Literal["L", "RGB"] | None = None,
    val: float | str | Path | None = None,
    test: float | str | Path | None = None,
    groups: Callable[[Path], str | int] | None = None,
    normalize: Normalize = None,
    augment: Augment = None,
    name: str | None = None,
) -> Dataset:
    """Images and masks in `path/[split/]{images,masks}/`, or in CamVid's or Pascal VOC's layout.

    A mask's grey values or palette indices are positions in `classes` (default: the values that
    occur). Pixels of a value in `ignore` count for nothing. The rest is as in `image_folder`.
    """
    steps = augment if isinstance(augment, list | tuple) else [augment]
    if not all(isinstance(step, Crop | Flip | None) for step in steps):
        raise LowbitError("Masks must move with their images, so augment takes only Crop and Flip.")
    root = Path(path).expanduser().resolve()
    given: dict[str, Any] = {"val": DEFAULT_SHARE, "test": DEFAULT_SHARE} | _find_sets(root)
    for part, asked in {"val": val, "test": test}.items():
        if asked is not None:
            given[part] = asked if is_share(asked) else _pairs_in(Path(str(asked)).expanduser())
    sets = {part: pairs for part, pairs in given.items() if not is_share(pairs)}
    members = {part: [groups(Path(image)) for image, _ in sets[part]] for part in sets if groups}
    require_apart(members)
    one_class = {part: np.zeros(len(pairs), np.int64) for part, pairs in sets.items()}
    plan = plan_splits(one_class, given["val"], given["test"], members.get("train"))

    decoder = Decoder([image for image, _ in sets["train"]], size, mode)
    chosen = {part: [sets[source][i] for i in rows] for part, (source, rows) in plan.items()}
    x = {part: decoder.read([image for image, _ in pairs]) for part, pairs in chosen.items()}
    masks = {part: _read_masks(pairs, x[part].shape[2:]) for part, pairs in chosen.items()}
    labels, names = _encode(masks, chosen, classes, ignore)
    for part, y in labels.items():
        _check_split(part, y, len(names))
    splits = {part: Split(x[part], labels[part]) for part in plan}
    return assemble(name or root.name, splits, names, normalize, augment)


def _find_sets(root: Path) -> dict[str, Pairs]:
    folders = {entry.name: Path(entry.path) for entry in visible_entries(root) if entry.is_dir()}
    if {"JPEGImages", "SegmentationClass"} <= folders.keys():
        return _voc_sets(root)
    sets = {
        SPLIT_FOLDERS[name.lower()]: (
            _pairs(folder, folders[f"{name}annot"])
            if f"{name}annot" in folders
            else _pairs_in(folder)
        )
        for name, folder in folders.items()
        if name.lower() in SPLIT_FOLDERS
    }
    return sets if "train" in sets else sets | {"train": _pairs_in(root)}


def _voc_sets(root: Path) -> dict[str, Pairs]:
    """Most of VOC's photographs have no mask, so its lists or its masks say which ones count."""
    images, masks = root / "JPEGImages", root / "SegmentationClass"
    lists = {part: root / "ImageSets" / "Segmentation" / f"{part}.txt" for part in ("train", "val")}
    if not lists["train"].is_file():
        return {"train": _pairs(images, masks, list(_by_stem(masks)))}
    return {
        part: _pairs(images, masks, file.read_text("utf-8").split())
        for part, file in lists.items()
        if file.is_file()
    }


def _pairs_in(folder: Path) -> Pairs:
    if not (folder / "images").is_dir() or not (folder / "masks").is_dir():
        raise LowbitError(f"{folder} must hold the folders images and masks.")
    return _pairs(folder.resolve() / "images", folder.resolve() / "masks")


def _pairs(image_folder: Path, mask_folder: Path, stems: list[str] | None = None) -> Pairs:
    images, masks = _by_stem(image_folder), _by_stem(mask_folder)
    stems = list(images | masks) if stems is None else stems
    if not stems:
        raise LowbitError(f"{image_folder} holds no images ({' '.join(pixels.SUFFIXES)}).")
    for folder, files in ((image_folder, images), (mask_folder, masks)):
        if missing := [stem for stem in stems if stem not in files]:
            raise LowbitError(f"{folder} lacks {len(missing)} file(s), such as {missing[0]!r}.")
    return [(images[stem], masks[stem]) for stem in stems]


def _by_stem(folder: Path) -> dict[str, str]:
    files: dict[str, str] = {}
    for entry in visible_entries(folder):
        if entry.name.lower().endswith(pixels.SUFFIXES):
            if (stem := Path(entry.name).stem) in files:
                raise LowbitError(f"{files[stem]} and {entry.name} differ only in their suffix.")
            files[stem] = entry.path
    return files


def _read_masks(pairs: Pairs, size: tuple[int, ...]) -> np.ndarray:
    def save() -> str:
        masks = (_decode_mask(image, mask, size)[None] for image, mask in pairs)
        return mapped.save(masks, (len(pairs), *size), np.dtype(np.uint16))

    return mapped.once(["masks", size, [mapped.stamp(f) for pair in pairs for f in pair]], save)


def _decode_mask(image: str, file: str, size: tuple[int, ...]) -> np.ndarray:
    ((wanted, _),) = pixels.survey([image])[0].items()
    with pixels.opened(file) as mask:
        if mask.format == "JPEG" or len(mask.getbands()) > 1 or mask.mode == "F":
            raise LowbitError(
                f"{file} is a {mask.mode} {mask.format} file. A mask holds one exact whole number "
                "for each pixel: save it as a grey or palette PNG."
            )
        ImageOps.exif_transpose(mask, in_place=True)
        if mask.size[::-1] != wanted:
            raise LowbitError(f"{file} has the size {mask.size[::-1]}, but its image {wanted}.")
        values = np.asarray(mask.resize((size[1], size[0]), Image.Resampling.NEAREST))
    values = values.astype(np.int64)
    if values.min() < 0 or values.max() >= _MASK_VALUES:
        raise LowbitError(f"{file} holds values outside 0 to {_MASK_VALUES - 1}.")
    return values


def _encode(
    masks: dict[str, np.ndarray],
    files: dict[str, Pairs],
    classes: Sequence[str] | None,
    ignore: int | Sequence[int] | None,
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Each split's labels as int16 positions or IGNORED, and the class names."""
    ignored = np.ravel([] if ignore is None else ignore)
    if ignored.size and ignored.dtype.kind not in "iu":
        raise LowbitError(f"ignore takes a mask value, a list of them or None; got {ignore!r}.")
    if isinstance(classes, str | int):
        raise LowbitError(f"classes takes a list of names; got {classes!r}.")
    chunks = (chunk.ravel() for values in masks.values() for chunk in mapped.chunks(values))
    found = np.flatnonzero(sum(np.bincount(c, minlength=_MASK_VALUES) for c in chunks))
    named = np.setdiff1d(found if classes is None else np.arange(len(classes)), ignored)
    names = [str(value if classes is None else classes[value]) for value in named]
    if unknown := np.setdiff1d(found, [*named, *ignored]).tolist():
        hits = (
            pair[1]
            for s in masks
            for pair, y in zip(files[s], masks[s], strict=True)
            if unknown[0] in y
        )
        raise LowbitError(
            f"{next(hits)} holds the value {unknown[0]}, for which `classes` has no name. "
            f"If it marks unlabelled pixels, pass ignore={unknown[0]}."
        )
    if not 2 <= len(set(names)) == len(names) < 2**15:
        raise LowbitError(
            f"From 2 to 32,767 different classes are needed, got {names[:9]}. "
            "If the ignored value is a class, pass ignore=None."
        )
    position = np.full(_MASK_VALUES, IGNORED, np.int16)
    position[named] = np.arange(len(named))
    return {part: position[values] for part, values in masks.items()}, names


def _check_split(part: str, y: np.ndarray, classes: int) -> None:
    if (needed := 4 * y.size * classes) > MAX_SCORE_BYTES:
        raise LowbitError(
            f"The scores of the {part} set would take {needed / 2**30:.1f} GiB, and the limit is "
            f"{MAX_SCORE_BYTES / 2**30:g} GiB. Pass a smaller size=."
        )
    if y.max() == IGNORED:
        raise LowbitError(f"No pixel of the {part} set has a label.")
