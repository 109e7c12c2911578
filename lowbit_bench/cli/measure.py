from typing import Annotated

from typer import Option

from lowbit_bench.cli.options import Db, SweepName
from lowbit_bench.cli.stopping import resumable


def measure(
    sweep: SweepName,
    target: Annotated[list[str], Option(metavar="T", help="Where to measure. Repeatable.")],
    front: Annotated[
        bool, Option("--front", help="Only the models on a front, and the baseline.")
    ] = False,
    again: Annotated[
        bool, Option("--again", help="Time the front again even if its times are final.")
    ] = False,
    file: Annotated[
        str | None,
        Option(help="The sweep file: for its metrics, its target options, or very large data."),
    ] = None,
    db: Db = None,
) -> None:
    """Measure stored models on a target, without training.

    Example: lowbit-bench measure mnist_bnn --target ssh://pi@raspberrypi --front
    """
    with resumable():
        from lowbit_bench import search
        from lowbit_bench.cli.live import live_progress, show_outcome

        with live_progress() as progress:
            records = search.measure(
                sweep, target, db=db, front=front, again=again, file=file, progress=progress
            )
    assert progress.ledger
    show_outcome(records, progress.ledger.info, db)
