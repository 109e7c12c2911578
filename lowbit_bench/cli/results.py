"""`lowbit-bench results`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from lowbit_bench.cli.options import Db
from lowbit_bench.errors import LowbitError


def results(
    sweep: Annotated[
        str | None, typer.Argument(metavar="[SWEEP]", help="Without it, the sweeps are listed.")
    ] = None,
    front: Annotated[
        bool, typer.Option("--front", help="Only the records that no comparable one beats.")
    ] = False,
    format: Annotated[
        Literal["table", "csv", "json", "parquet"] | None,
        typer.Option(help="Default: the output's extension, else table."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Default: stdout.")
    ] = None,
    db: Db = None,
) -> None:
    """List the sweeps, or print one's records.

    Example: lowbit-bench results mnist_bnn --front -o front.csv
    """
    from lowbit_bench.analysis import formats, fronts
    from lowbit_bench.cli import tables
    from lowbit_bench.store import Reader, frames

    writers = {"csv": formats.as_csv, "json": formats.as_json, "parquet": formats.as_parquet}
    writer = writers.get(format or (output.suffix[1:].lower() if output else "table"))
    if format == "parquet" and not output and sys.stdout.isatty():
        raise LowbitError("Parquet is not text. Name a file with -o.")
    listing = sweep is None and not front
    with Reader(db) as store:
        frame = frames.overview(store) if listing else store.results(sweep)
        targets = store.sweep(sweep).targets if sweep else []

    if writer:
        content = writer(fronts.pareto(frame) if front else frame)
    elif front:
        content = tables.as_text(tables.front_table(frame, targets), styled=not output).encode()
    else:
        table = tables.sweeps_table(frame) if listing else tables.records_table(frame)
        content = "".join(f"{line}\n" for line in table.lines()).encode()
    if output:
        formats.save(content, output)
    else:
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
