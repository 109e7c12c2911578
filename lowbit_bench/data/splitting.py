"""Labels as class positions, and which rows go into which split."""

import numbers
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from lowbit_bench.errors import LowbitError

DEFAULT_SHARE = 0.1


def is_share(value: object) -> bool:
    """Whether a `val=` or `test=` argument asks for a share of the rows, or brings its own set."""
    return isinstance(value, numbers.Real)


def clean_labels(values: Any, what: str) -> np.ndarray:
    """One whole number or one text for each sample. `what` names them in messages."""
    if np.ma.is_masked(values):
        raise LowbitError(f"{what} holds masked values. Remove those rows.")
    # As objects, because NumPy would turn a NaN among texts into the text "nan".
    labels = np.asarray(values, object if isinstance(values, list | tuple) else None)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise LowbitError(
            f"{what} must hold one value for each sample, but has shape {labels.shape}. "
            "For one-hot labels, pass y.argmax(1)."
        )
    if labels.dtype == object:
        import pandas as pd

        _refuse_missing(pd.isna(labels), what)
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "f":
        _refuse_missing(~np.isfinite(labels), what)
        if (fractional := labels % 1 != 0).any():
            row = fractional.argmax()
            raise LowbitError(f"{what}[{row}] is {labels[row]}. Use whole numbers or text.")
    if labels.dtype.kind in "iuf":
        return labels.astype(np.int64)
    labels = labels.astype(str)
    _refuse_missing(np.strings.strip(labels) == "", what)
    return labels


def _refuse_missing(missing: np.ndarray, what: str) -> None:
    if missing.any():
        raise LowbitError(f"{what}[{missing.argmax()}] is missing. Fill it in or remove the row.")


def encode_labels(
    labels: dict[str, np.ndarray], classes: Sequence[str] | None
) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """Each set's labels as positions, and the class names.

    Without `classes`, those are the training labels in sorted order. With it, labels are looked
    up in it; whole numbers that it does not name are positions in it.
    """
    names = tuple(map(str, np.unique(labels["train"]) if classes is None else classes))
    if len(names) < 2 or len(set(names)) < len(names):
        raise LowbitError(f"Two or more different classes are needed, got {list(names)}.")
    named = set(map(str, np.unique(labels["train"]))) <= set(names)
    by_position = not named and labels["train"].dtype.kind == "i"
    known = {str(i) if by_position else name: i for i, name in enumerate(names)}
    encoded = {}
    for part, values in labels.items():
        distinct, inverse = np.unique(values, return_inverse=True)
        if unknown := [str(label) for label in distinct if str(label) not in known]:
            source = "the training set" if classes is None else "`classes`"
            raise LowbitError(f"The {part} set has the label {unknown[0]!r}, but {source} has not.")
        encoded[part] = np.array([known[str(label)] for label in distinct], np.int64)[inverse]
    return encoded, names


def split_rows(
    y: np.ndarray, shares: dict[str, float], groups: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Row numbers for "train" and for each share: stratified, shuffled and always the same.

    Whole groups are dealt out, so with `groups` a share is one of groups, not of rows.
    """
    if not all(share > 0 for share in shares.values()) or sum(shares.values()) >= 1:
        raise LowbitError(f"Shares must be above 0 and sum to less than 1, got {shares}.")
    random = np.random.RandomState(0)  # unlike a Generator's, its stream is fixed for good
    order = random.permutation(len(y))
    labels = y[order]
    unit = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1][order]
    units = unit.max() + 1
    unit_class = labels[np.unique(unit, return_index=True)[1]]

    # One unit of each class is kept for training. The rest line up by class, so that evenly
    # spaced picks take each class in proportion.
    kept = unit[np.unique(labels, return_index=True)[1]]
    free = np.lexsort((random.permutation(units), unit_class))
    free = free[~np.isin(free, kept)]
    part_of = np.zeros(units, np.int8)
    for number, share in enumerate(shares.values(), start=1):
        count = max(1, round(share * units))
        if count > len(free):
            raise LowbitError(
                f"{units} {'samples' if groups is None else 'groups'} in {len(kept)} classes are "
                "too few to split. Is the label a class? If so, pass val= and test= sets."
            )
        picks = (2 * np.arange(count) + 1) * len(free) // (2 * count)
        part_of[free[picks]] = number
        free = np.delete(free, picks)
    return {part: order[part_of[unit] == n] for n, part in enumerate(["train", *shares])}


def plan_splits(
    labels: dict[str, np.ndarray], val: object, test: object, groups: Any = None
) -> dict[str, tuple[str, np.ndarray]]:
    """For each split, the given set that it comes from and its rows there."""
    shares: dict[str, Any] = {k: v for k, v in {"val": val, "test": test}.items() if is_share(v)}
    if groups is not None:
        groups = clean_labels(groups, "groups")
        if len(groups) != len(labels["train"]):
            raise LowbitError(f"Got {len(groups)} groups for {len(labels['train'])} samples.")
    drawn = split_rows(labels["train"], shares, groups)
    plan = {part: (part, np.arange(len(y))) for part, y in labels.items()}
    return plan | {part: ("train", rows) for part, rows in drawn.items()}


def require_apart(groups: dict[str, Any]) -> None:
    """Refuses sets that a user split by hand if they share a group."""
    for (one, first), (other, second) in combinations(groups.items(), 2):
        if shared := set(map(str, first)) & set(map(str, second)):
            raise LowbitError(
                f"The group {min(shared)!r} is in both the {one} and the {other} set."
            )
