"""Arguments and options that several commands share."""

from typing import Annotated

import typer

Db = Annotated[
    str | None,
    typer.Option(
        "--db",
        metavar="PATH|URL",
        help="An SQLite file or a postgresql:// URL. "
        "Default: $LOWBIT_BENCH_DB, else ./lowbit-bench.db.",
    ),
]
MaxLatency = Annotated[str | None, typer.Option(metavar="TIME", help="Such as 50us or 0.05ms.")]
MaxSize = Annotated[str | None, typer.Option(metavar="SIZE", help="Such as 20kB or 20KiB.")]
MaxRam = Annotated[str | None, typer.Option(metavar="SIZE", help="Memory beside the weights.")]
MinAccuracy = Annotated[str | None, typer.Option(metavar="SHARE", help="Such as 0.97 or 97%.")]
SweepName = Annotated[str, typer.Argument(metavar="SWEEP", help="The name of a stored sweep.")]
