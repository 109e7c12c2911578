from typing import Annotated

import typer

from lowbit_bench.cli.options import Db


def check(
    target: Annotated[
        str | None, typer.Argument(metavar="[TARGET]", help="Try this target alone.")
    ] = None,
    db: Db = None,
) -> None:
    """Say what works here, and how to mend what does not.

    Example: lowbit-bench check ssh://pi@raspberrypi
    """
    from lowbit_bench.cli.console import out, printable
    from lowbit_bench.search.checks import check_machine, check_target

    broken = False
    for finding in [check_target(target)] if target else check_machine(db):
        mark, style = {True: ("ok", "green"), False: ("FAILED", "red"), None: ("absent", "dim")}[
            finding.works
        ]
        out.print(f"{mark:7}", style=style, end="")
        out.print(printable(f"{finding.subject}: {finding.text}"), soft_wrap=True)
        broken |= finding.works is False
    if broken:
        raise typer.Exit(1)
