"""`lowbit-bench sweep`."""

import gc
import json
from typing import Annotated, Any

from typer import Argument, Option

from lowbit_bench.cli.options import Db
from lowbit_bench.cli.stopping import resumable
from lowbit_bench.errors import LowbitError
from lowbit_bench.lazy import collector_paused


def sweep(
    file: Annotated[str, Argument(metavar="FILE", help="A sweep file, or an example's name.")],
    trials: Annotated[
        int | None, Option(min=1, metavar="N", help="How many in all, with those already done.")
    ] = None,
    timeout: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="Start no more trials after this long.")
    ] = None,
    workers: Annotated[
        int | None,
        Option(min=0, metavar="N", help="Default: one for each CPU. 0: this process, without Ray."),
    ] = None,
    target: Annotated[
        list[str] | None, Option(metavar="T", help="Replaces the file's targets. Repeatable.")
    ] = None,
    address: Annotated[
        str | None, Option(metavar="RAY", help="Join this Ray cluster: HOST:PORT, or auto.")
    ] = None,
    gpus_per_trial: Annotated[
        float | None,
        Option(metavar="SHARE", help="Such as 0.25, or 0 for none. Default: by the models' size."),
    ] = None,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Replaces the file's seed.")
    ] = None,
    name: Annotated[str | None, Option(help="The sweep's name. Default: the file's stem.")] = None,
    first: Annotated[
        list[str] | None,
        Option(metavar="JSON", help='A setting to try first, such as {"width": 64}. Repeatable.'),
    ] = None,
    db: Db = None,
) -> None:
    """Run or resume a sweep.

    Example: lowbit-bench sweep mnist_bnn --trials 40
    """
    with resumable():
        with collector_paused():
            from lowbit_bench.cli.live import live_progress, show_outcome
            from lowbit_bench.search import run

            gc.freeze()  # or the exit spends a second on the libraries' objects
        with live_progress() as progress:
            records = run(
                file,
                db=db,
                trials=trials,
                timeout=timeout,
                workers=workers,
                targets=target,
                address=address,
                gpus_per_trial=gpus_per_trial,
                seed=seed,
                name=name,
                first=first and [_setting(text) for text in first],
                progress=progress,
            )
    assert progress.ledger
    show_outcome(records, progress.ledger.info, db)


def _setting(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise LowbitError(f'--first takes JSON, such as {{"width": 64}}. {error}.') from None
