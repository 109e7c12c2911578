"""A table with one sample in each row."""

import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lowbit_bench.data import spelling
from lowbit_bench.data.assemble import Normalize
from lowbit_bench.data.augment import Augment
from lowbit_bench.data.dataset import Dataset
from lowbit_bench.data.from_arrays import arrays
from lowbit_bench.data.splitting import DEFAULT_SHARE, is_share, require_apart
from lowbit_bench.data.table import Column, Table
from lowbit_bench.errors import LowbitError


def csv(
    path: str | Path,
    label: Column,
    *,
    ignore: Sequence[Column] = (),
    val: float | str | Path = DEFAULT_SHARE,
    test: float | str | Path = DEFAULT_SHARE,
    groups: Column | None = None,
    classes: Sequence[str] | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str = "utf-8-sig",
    normalize: Normalize = "standard",
    augment: Augment = None,
    name: str | None = None,
) -> Dataset:
    """Every column but `label`, `groups` and `ignore` is an input, in the file's order.

    Columns go by name or, in a file without a header, by position. `val` and `test` are shares of
    the rows, or files with the same columns. Rows with one value in `groups` stay in one split.
    """
    if decimal not in (None, ".", ","):
        raise LowbitError(f'decimal must be "." or ",", got {decimal!r}.')
    given: dict[str, Any] = {"train": path, "val": val, "test": test}
    tables = {part: Table(v, label, encoding) for part, v in given.items() if not is_share(v)}
    keys = [label] if groups is None else [label, groups]
    ignored = [ignore] if isinstance(ignore, str | int) else ignore
    train = tables["train"]
    inputs = [train.names[i] for i in train.other_columns([*keys, *ignored])]

    members = {}
    for part, table in tables.items():
        columns = [table.position(column) for column in inputs]
        texts = table.texts([table.position(key) for key in keys], classes or ())
        mark = decimal or table.decimal_mark(columns)
        x = table.numbers(columns, len(texts[0]), mark)
        given[part] = x, _labels(table, texts[0], mark, classes or ())
        if groups is not None:
            members[part] = texts[1]
    require_apart(members)
    try:
        return arrays(
            *given["train"],
            val=given["val"],
            test=given["test"],
            groups=members.get("train"),
            classes=classes,
            normalize=normalize,
            augment=augment,
            name=name or train.path.stem,
        )
    except LowbitError as error:
        raise LowbitError(f"{train.path}: {error}") from None


def _labels(table: Table, cells: list[str], mark: str, classes: Sequence[str]) -> np.ndarray:
    """Whole numbers if all are, so that 1 and 1.0 are one class and 10 sorts after 9."""
    values = {cell: spelling.number(cell, mark) for cell in dict.fromkeys(cells)}
    whole = all(v is not None and abs(v) < 2**53 and v % 1 == 0 for v in values.values())
    if whole and not any(map(str.isalpha, values)) and not set(values) <= set(classes):
        return np.array([values[cell] for cell in cells], np.int64)

    spellings: dict[str, str] = {}
    counts = Counter(cells)
    for cell in counts:
        first = spellings.setdefault(spelling.plain(cell), cell)
        if first != cell and not {first, cell} <= set(classes):
            line = [line for line, _ in table.rows()][cells.index(cell)]
            raise table.fault(
                line,
                f"the label {cell!r} looks like {first!r}. Spell them alike or, if they are two "
                "classes, list all in classes=",
            )
    if lone := [cell for cell, count in counts.items() if count == 1 and cell not in classes]:
        print(f"{table.path}: only one row has the label {lone[0]!r}. A typo?", file=sys.stderr)
    return np.array(cells)
