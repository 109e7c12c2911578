"""One delimited text file, read row by row so that every message can name its line."""

import csv
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from lowbit_bench.data import mapped, spelling
from lowbit_bench.errors import LowbitError

_DELIMITERS = "\t;|,"  # the comma last, as it may be a decimal mark
_HEADER_WITHIN = 50
Column = str | int


class Table:
    """A file's columns and rows. If `label` is a position, the file has no header."""

    def __init__(self, path: str | Path, label: Column, encoding: str) -> None:
        self.path, self._encoding = Path(path).expanduser(), encoding
        if isinstance(label, str):
            self._delimiter, self._header_line, self.names = self._find_header(label)
        else:
            self._delimiter, width = self._find_width()
            self._header_line, self.names = 0, [str(i) for i in range(width)]

    def position(self, column: Column) -> int:
        if isinstance(column, int) and -len(self.names) <= column < len(self.names):
            return column % len(self.names)
        found = [i for i, name in enumerate(self.names) if name == column]
        found = found or [i for i, name in enumerate(self.names) if _same(name, str(column))]
        if len(found) != 1:
            raise LowbitError(
                f"{self.path} has {len(found) or 'no'} columns named {column!r}. "
                f"Its columns are {_listed(self.names)}."
            )
        return found[0]

    def other_columns(self, used: Sequence[Column]) -> list[int]:
        """All columns but the `used` ones, a leading index and empty ones without a name."""
        taken = {self.position(column) for column in used}
        columns = [i for i, name in enumerate(self.names) if name and i not in taken]
        if not self.names[0] and 0 not in taken and any(cells[0] for _, cells in self.rows()):
            print(f"{self.path}: left out the first column, which has no name.", file=sys.stderr)
        for name, count in Counter(self.names[i] for i in columns).items():
            if count > 1:
                raise LowbitError(f"{self.path} has {count} columns named {name!r}.")
        if not columns:
            raise LowbitError(f"{self.path} has no column left to learn from.")
        return columns

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The line number and the cells of each row of data."""
        width = 1 + max(i for i, name in enumerate(self.names) if name)
        unnamed = [i for i in range(1, width) if not self.names[i]]
        for line, cells in self._records(self._delimiter):
            if line <= self._header_line:
                continue
            if len(cells) < width or "".join(cells[width:]).strip():
                raise self.fault(line, f"expected {width} cells, found {len(cells)}")
            if unnamed and any(cells[i].strip() for i in unnamed):
                raise self.fault(line, "it has a value in a column without a name")
            yield line, cells

    def texts(self, columns: Sequence[int], allowed: Sequence[str]) -> list[list[str]]:
        """Whole columns as text. A cell such as NA counts as missing unless it is `allowed`."""
        texts: list[list[str]] = [[] for _ in columns]
        for line, cells in self.rows():
            for column, values in zip(columns, texts, strict=True):
                cell = sys.intern(unicodedata.normalize("NFC", cells[column].strip()))
                if spelling.is_missing(cell) and cell not in allowed:
                    raise self._cell_fault(line, column, cell)
                values.append(cell)
        if not texts[0]:
            raise LowbitError(f"{self.path} has no rows of data.")
        return texts

    def numbers(self, columns: Sequence[int], count: int, mark: str) -> np.ndarray:
        """The columns of all `count` rows as float32."""

        def pieces() -> Iterator[np.ndarray]:
            rows = self.rows()
            # Cells as Python strings take some 64 bytes each.
            while some := list(islice(rows, max(1, mapped.CHUNK_BYTES // 64 // len(self.names)))):
                values = [spelling.numbers([cells[i] for i in columns], mark) for _, cells in some]
                with np.errstate(over="ignore"):
                    piece = np.array(values, np.float32)
                if not np.isfinite(piece).all():
                    row, at = np.argwhere(~np.isfinite(piece))[0]
                    line, cells = some[row]
                    raise self._cell_fault(line, columns[at], cells[columns[at]], mark)
                yield piece

        origin = [mapped.stamp(self.path.resolve()), self._encoding, count, list(columns), mark]
        return mapped.collect(pieces(), (count, len(columns)), np.dtype(np.float32), lambda: origin)

    def decimal_mark(self, columns: Sequence[int]) -> str:
        """The mark of the first number that can be read in only one way."""
        doubt = None
        # A point groups thousands only where commas are decimal marks, and so not delimiters.
        doubtful = ".," if self._delimiter == ";" else ","
        for line, cells in self.rows():
            for cell in [cells[i] for i in columns if "." in cells[i] or "," in cells[i]]:
                if mark := spelling.decimal_mark(cell):
                    return mark
                if spelling.reads_either_way(cell) and any(mark in cell for mark in doubtful):
                    doubt = doubt or (line, cell)
        if doubt:
            line, cell = doubt
            raise self.fault(line, f'{cell!r} can be read in two ways. Pass decimal="." or ","')
        return "."

    def fault(self, line: int, cause: str) -> LowbitError:
        return LowbitError(f"{self.path}, line {line}: {cause}.")

    def _cell_fault(self, line: int, column: int, cell: str, mark: str = ".") -> LowbitError:
        name = self.names[column]
        if spelling.is_missing(cell):
            cause = f"is missing ({cell!r}). Fill it in or remove the row"
        elif spelling.number(cell, mark) is not None:
            cause = f"is {cell!r}, which is too large for float32"
        elif spelling.decimal_mark(cell):
            cause = f"is {cell!r}, but this file's decimal mark is {mark!r}"
        else:
            cause = f"is {cell[:60]!r}, not a number. Mend it, or pass ignore=[{name!r}]"
        return self.fault(line, f"column {name!r} {cause}")

    def _find_header(self, label: str) -> tuple[str, int, list[str]]:
        """The first line that names the label, which skips titles and notes above it."""
        found, first = [], []
        for delimiter in _DELIMITERS:
            for line, cells in islice(self._records(delimiter, strict=False), _HEADER_WITHIN):
                names = [cell.strip() for cell in cells]
                first.append((line, -len(names), names))
                if sum(map(bool, names)) > 1 and any(_same(name, label) for name in names):
                    found.append((line, -len(names), delimiter, names))
                    break
        if not found:
            seen = f"It starts with {_listed(min(first)[2])}" if first else "It is empty"
            raise LowbitError(
                f"{self.path} has no header with the column {label!r} beside others. {seen}. "
                "For a file without a header, pass the label's position, such as label=-1."
            )
        line, _, delimiter, names = min(found)
        return delimiter, line, names

    def _find_width(self) -> tuple[str, int]:
        for delimiter in _DELIMITERS:
            for _, cells in islice(self._records(delimiter, strict=False), 1):
                if len(cells) > 1:
                    return delimiter, len(cells)
        raise LowbitError(f"{self.path} does not start with a row of two or more columns.")

    def _records(self, delimiter: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
        line = 1
        try:
            with self.path.open(encoding=self._encoding, newline="") as file:
                reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict)
                for cells in reader:
                    if any(map(str.strip, cells)):
                        yield line, cells
                    line = reader.line_num + 1
        except OSError as error:
            raise LowbitError(f"{self.path} cannot be read: {error.strerror}.") from None
        except (UnicodeError, LookupError) as error:
            raise LowbitError(
                f"{self.path} is not text in this encoding ({error}). Save it as CSV in UTF-8, or "
                'pass encoding=, such as "cp1252" or "utf-16".'
            ) from None
        except csv.Error as error:
            if strict:  # else a delimiter is on trial, and it is the wrong one
                raise self.fault(line, f"{error}; is a quote left open?") from None


def _same(name: str, other: str) -> bool:
    return spelling.plain(name) == spelling.plain(other)


def _listed(names: list[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:20]) + (", ..." if names[20:] else "")
