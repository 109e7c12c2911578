"""`lowbit-bench export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from lowbit_bench.cli.options import Db, SweepName


def export(
    sweep: SweepName,
    trial: Annotated[int, typer.Argument(metavar="TRIAL", help="Its number in the results.")],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write into.")
    ],
    format: Annotated[
        Literal["c", "onnx", "qonnx", "torch", "fhe"], typer.Option(help="What to write.")
    ] = "c",
    target: Annotated[
        str | None,
        typer.Option(
            metavar="T",
            help="Whose kernels and build flags (c) or options (fhe). "
            "Default: the first such target that measured the trial.",
        ),
    ] = None,
    prefix: Annotated[
        str | None, typer.Option(metavar="NAME", help="Starts every C symbol. Default: model.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option(help="The sweep file, if its data was too large to store.")
    ] = None,
    db: Db = None,
) -> None:
    """Write a trial's model as files to ship, and list them.

    Example: lowbit-bench export mnist_bnn 7 --format c -o firmware/digits
    """
    from lowbit_bench.cli.console import out, printable
    from lowbit_bench.export import files, save
    from lowbit_bench.store import Reader

    data = None
    if file:
        from lowbit_bench.search.loading import load

        data = load(file).data
    with Reader(db) as store:
        contents = files(store, sweep, trial, format, target=target, prefix=prefix, data=data)
    for path in save(contents, output):
        out.print(printable(str(path)), soft_wrap=True)
