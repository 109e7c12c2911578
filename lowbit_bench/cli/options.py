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
SweepName = Annotated[str, typer.Argument(metavar="SWEEP", help="The name of a stored sweep.")]
