"""`lowbit-bench best`."""

from typing import Annotated, Literal

import typer

from lowbit_bench.cli.options import Db, MaxLatency, MaxRam, MaxSize, MinAccuracy, SweepName


def best(
    sweep: SweepName,
    max_latency: MaxLatency = None,
    max_size: MaxSize = None,
    max_ram: MaxRam = None,
    min_accuracy: MinAccuracy = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="What decides. Default: the first objective that has no budget."
        ),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="T", help="Default: the first with real times.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Part of the device's name.")
    ] = None,
    batch: Annotated[
        int | None, typer.Option(metavar="N", help="Default: the smallest batch size.")
    ] = None,
    format: Annotated[
        Literal["text", "json"], typer.Option(help="json prints the model's record.")
    ] = "text",
    db: Db = None,
) -> None:
    """Pick the best model within a budget, on validation figures.

    Example: lowbit-bench best mnist_bnn --max-latency 50us --max-size 20kB
    """
    from lowbit_bench.analysis import choice, commands, formats
    from lowbit_bench.cli.console import err, out, printable

    chosen = choice.best(
        sweep,
        max_latency=max_latency,
        max_size=max_size,
        max_ram=max_ram,
        min_accuracy=min_accuracy,
        by=by,
        target=target,
        device=device,
        batch=batch,
        db=db,
    )
    if format == "json":
        record = chosen.record.to_frame().T.assign(within_noise=chosen.within_noise)
        typer.echo(formats.as_json(record).strip(b"[]\n"))
        return
    out.print(printable(str(chosen)))
    err.print(printable(f"\nTo ship it: {commands.export(chosen.record, db)}"), soft_wrap=True)
