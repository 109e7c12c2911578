"""The `lowbit-bench` command. Commands import what they need when they run, so help is quick."""

import sys
from importlib import import_module

import typer

from lowbit_bench.errors import LowbitError

# Each is a function of that name in a module of that name.
COMMANDS = (
    *("init", "sweep", "results", "best", "dashboard"),
    *("report", "measure", "export", "check", "remove"),
)

app = typer.Typer(
    help="Sweep low-bit networks, and measure each one as the artifact that you can ship.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # plain help, which spares the import of Rich
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name in COMMANDS:
    app.command()(getattr(import_module(f"{__name__}.{_name}"), _name))


def main() -> None:
    try:
        app(prog_name="lowbit-bench")
    except LowbitError as error:
        from lowbit_bench.cli.console import err, printable

        err.print(printable(f"Error: {error}"), style="red", soft_wrap=True)
        sys.exit(1)
