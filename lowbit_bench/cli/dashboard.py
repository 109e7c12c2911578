"""`lowbit-bench dashboard`."""

import sys
from contextlib import suppress
from importlib import import_module
from typing import Annotated

import typer

from lowbit_bench.cli.options import Db


def dashboard(
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="Default: 8501, or any if that is taken."),
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open a browser, when run in a terminal.")] = True,
    db: Db = None,
) -> None:
    """Open the dashboard. Only this machine can reach it.

    Example: lowbit-bench dashboard --port 8600
    """
    from lowbit_bench.paths import bundled
    from lowbit_bench.store import Reader
    from lowbit_bench.store.database import NoDatabase

    with suppress(NoDatabase):  # the page says what to run; any other fault is better told here
        Reader(db).close()
    sys.path.insert(0, str(bundled("dashboard").parent))
    import_module("dashboard.server").serve(db, port, browser and sys.stdout.isatty())
