"""Records as tables for the terminal."""

from collections.abc import Sequence

import pandas as pd
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.text import Text

from lowbit_bench import units
from lowbit_bench.analysis import fronts, wording
from lowbit_bench.cli.console import out, printable

_TEXT = {"Note", "Reason", "State", "Target", "Device", "Sweep", "Dataset", "Targets"}


class Table:
    """Aligned columns. Unlike Rich's table, it cuts no figure short, and is quick when long."""

    def __init__(self, cells: pd.DataFrame) -> None:
        self.cells = cells

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        headings, *lines = self.lines(options.max_width)
        yield Text(headings, style="bold", no_wrap=True, overflow="ignore")
        yield Text("\n".join(lines), no_wrap=True, overflow="ignore")

    def lines(self, width: int | None = None) -> list[str]:
        """The headings, over two lines if one would pass `width`, and then a line for each row."""
        names = [_one_line(str(name)) for name in self.cells]
        body = [[_one_line(cell) for cell in column] for _, column in self.cells.items()]
        lines = _aligned(names, [[name] for name in names], body)
        if width and cell_len(lines[0]) > width:
            halves = [list(name.replace("_", " ").rpartition(" ")[::2]) for name in names]
            top, bottom, *rest = _aligned(names, halves, body)
            lines = [f"{top}\n{bottom}", *rest]
        return lines


def front_table(
    frame: pd.DataFrame, targets: Sequence[str] = (), limit: int | None = None
) -> RenderableType:
    """Each front of a results frame, with the baseline below it. `limit` thins a long front."""
    parts: list[RenderableType] = []
    for group in fronts.groups(frame, targets):
        rows = fronts.listing(frame, group, limit)
        columns = wording.with_test(fronts.objectives_of(frame, group.sweep), frame)
        heading = _one_line(f"Front of {group.sweep}: {group.label}")
        parts += [Text("")] * bool(parts)
        parts += [Text(heading, style="bold cyan"), Table(wording.table(rows, columns))]
    return Group(*parts) if parts else Text("No model has been measured yet.")


def records_table(frame: pd.DataFrame) -> Table:
    objectives = [n for goals in frame.attrs["objectives"].values() for n in goals]
    varied = [n for n in ("sweep", "target", "device", "batch") if frame[n].nunique() > 1]
    columns = [*varied, "state", *wording.with_test(objectives, frame)]
    cells = wording.table(frame, columns)
    if frame["reason"].notna().any():
        cells["Reason"] = frame["reason"].fillna("").to_numpy()
    return Table(cells)


def sweeps_table(overview: pd.DataFrame) -> Table:
    cells = {
        "Sweep": overview["sweep"],
        "Dataset": overview["dataset"],
        "Trials": [f"{row.finished} of {row.trials}" for row in overview.itertuples()],
        "Targets": overview["targets"],
        "Updated": [units.moment(moment) for moment in overview["updated_at"]],
        "Note": ["running" if running else "" for running in overview["running"]],
    }
    return Table(pd.DataFrame(cells))


def as_text(table: RenderableType, styled: bool) -> str:
    with out.capture() as captured:
        out.print(table)
    return captured.get() if styled else Text.from_ansi(captured.get()).plain


def _aligned(names: list[str], headings: list[list[str]], body: list[list[str]]) -> list[str]:
    columns = []
    for name, heading, cells in zip(names, headings, body, strict=True):
        lengths = {cell: cell_len(cell) for cell in {*heading, *cells}}
        width, left = max(lengths.values()), name in _TEXT
        gaps = {cell: " " * (width - length) for cell, length in lengths.items()}
        columns.append([c + gaps[c] if left else gaps[c] + c for c in heading + cells])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def _one_line(text: str) -> str:
    return text if text.isprintable() else printable(" ".join(text.split()))
