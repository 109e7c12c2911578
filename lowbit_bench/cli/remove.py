"""`lowbit-bench remove`."""

from typing import Annotated

import typer

from lowbit_bench.cli.options import Db, SweepName


def remove(
    sweep: SweepName,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    db: Db = None,
) -> None:
    """Delete a sweep, with its records and models.

    Example: lowbit-bench remove mnist_bnn
    """
    from lowbit_bench.cli.console import err, printable
    from lowbit_bench.store import Store

    with Store(db, create=False) as store:
        count = len(store.trials(sweep))
        what = printable(f"{sweep!r} and its {count} trials from {store.label}")
        if not yes:
            typer.confirm(f"Delete {what}? This cannot be undone.", abort=True, err=True)
        store.remove(sweep)
    err.print(f"Removed {what}.", soft_wrap=True)
