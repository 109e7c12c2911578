"""Frames as files for other tools."""

from pathlib import Path

import pandas as pd
from pydantic_core import to_json

from lowbit_bench.errors import LowbitError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def as_csv(frame: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    texts = frame.select_dtypes(["object", "str"])
    safe = frame.assign(**{name: texts[name].map(_as_text, na_action="ignore") for name in texts})
    return safe.rename(columns=_as_text).to_csv(index=False).encode()


def as_json(frame: pd.DataFrame) -> bytes:
    """A list of objects. pandas' own writer would round times of a few nanoseconds."""
    return to_json(frame.astype(object).where(frame.notna(), None).to_dict("records")) + b"\n"


def as_parquet(frame: pd.DataFrame) -> bytes:
    """A column has one type, so a parameter with values of several is written as text."""
    mixed = [name for name in frame if frame[name].dtype == object]
    return frame.assign(**{n: frame[n].map(str, na_action="ignore") for n in mixed}).to_parquet(
        index=False
    )


def save(content: bytes, path: Path) -> None:
    try:
        if path.is_file():
            with path.open("rb") as old:
                if old.read(16) == b"SQLite format 3\0":
                    raise LowbitError(f"{path} is a database. Choose another name for the output.")
        path.write_bytes(content)
    except OSError as error:
        raise LowbitError(f"Cannot write {path}: {error.strerror}.") from None


def _as_text(value: object) -> object:
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value
