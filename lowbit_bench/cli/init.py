import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lowbit_bench.cli.options import Db
from lowbit_bench.errors import LowbitError


def init(
    example: Annotated[str, Argument(help="The example to copy.")] = "custom_model",
    output: Annotated[
        Path | None, Option("--output", "-o", help="The new file. Default: EXAMPLE.py here.")
    ] = None,
    db: Db = None,
) -> None:
    """Copy an example sweep file to edit.

    Example: lowbit-bench init mnist_bnn
    """
    from lowbit_bench.cli.console import err, printable
    from lowbit_bench.search.examples import examples

    source = examples().get(example.removesuffix(".py"))
    if source is None:
        raise LowbitError(f"There is no example {example!r}. Choose from: {', '.join(examples())}.")
    path = output or Path()
    path = path / source.name if path.is_dir() else path
    try:
        with path.open("xb") as file:
            file.write(source.read_bytes())
    except FileExistsError:
        raise LowbitError(f"{path} exists already. Name another file with -o.") from None
    except OSError as error:
        raise LowbitError(f"Cannot write {path}: {error.strerror}.") from None
    message = f"Wrote {path}. Edit it, then run:\n  lowbit-bench sweep {shlex.quote(str(path))}"
    err.print(printable(message), soft_wrap=True)
