"""`lowbit-bench report`."""

from pathlib import Path
from typing import Annotated

import typer

from lowbit_bench.cli.options import Db, MaxLatency, MaxRam, MaxSize, MinAccuracy, SweepName


def report(
    sweep: SweepName,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", help="The HTML file to write.")
    ] = Path("report.html"),
    max_latency: MaxLatency = None,
    max_size: MaxSize = None,
    max_ram: MaxRam = None,
    min_accuracy: MinAccuracy = None,
    db: Db = None,
) -> None:
    """Write a sweep as one HTML file to send on.

    Example: lowbit-bench report mnist_bnn --max-size 20kB -o report.html
    """
    from lowbit_bench.analysis import choice, formats
    from lowbit_bench.cli.console import out, printable
    from lowbit_bench.report import render
    from lowbit_bench.store import Reader

    limits = choice.budget(max_latency, max_size, max_ram, min_accuracy)
    with Reader(db) as store:
        formats.save(render(store, sweep, limits).encode(), output)
    out.print(printable(str(output)))
