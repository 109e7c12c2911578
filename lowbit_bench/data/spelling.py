"""Numbers and names as people and spreadsheets in different countries write them."""

import math
import re
import unicodedata
from collections.abc import Sequence

_GROUPING = " '\u2019"
_WORDS = {"true": 1.0, "false": 0.0}
_MISSING = ("", "?", "-", "na", "n/a", "#n/a", "nan", "<na>", "null")
_EITHER_WAY = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_WITH_MARK = {
    mark: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}([{other}{_GROUPING}]\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


def plain(text: str) -> str:
    """Equal for texts that a reader would take for the same name."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def reads_either_way(cell: str) -> bool:
    """As in 1.234, which is a thousand times larger where the decimal mark is a comma."""
    return bool(_EITHER_WAY.fullmatch(cell.strip()))


def decimal_mark(cell: str) -> str | None:
    """The decimal mark, if the cell is a number under only one of the two."""
    marks = [mark for mark in ".," if number(cell, mark) is not None]
    return marks[0] if len(marks) == 1 else None


def number(cell: str, mark: str) -> float | None:
    text = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")
    if not _WITH_MARK[mark].fullmatch(text):
        return _WORDS.get(text.lower())
    digits = "".join(
        "." if c == mark else c for c in text if c == mark or c not in ".," + _GROUPING
    )
    try:
        return float(digits)
    except ValueError:
        return None


def numbers(cells: Sequence[str], mark: str) -> list[float]:
    """A row at once, with NaN for what is no number. Plain rows take a shorter way."""
    joined = "\0".join(cells)
    try:
        if "_" not in joined and (mark == "." or "." not in joined):
            dotted = cells if mark == "." else joined.replace(",", ".").split("\0")
            if len(dotted) == len(cells):
                return list(map(float, dotted))
    except ValueError:
        pass
    values = (number(cell, mark) for cell in cells)
    return [math.nan if value is None else value for value in values]
