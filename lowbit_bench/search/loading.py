"""Runs a sweep file, and says where it went wrong."""

import ast
import runpy
import sys
import traceback
from dataclasses import replace
from importlib.util import decode_source
from pathlib import Path

from lowbit_bench.errors import LowbitError
from lowbit_bench.search.examples import examples
from lowbit_bench.search.failures import describe
from lowbit_bench.sweep import BadField, Origin, Sweep


def load(file: str | Path) -> Sweep:
    """The `sweep` of a Python file, or of the shipped example of that name."""
    path = _find(file)
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))  # as for a script: modules beside it can be imported
    try:
        source = decode_source(path.read_bytes())
        sweep = runpy.run_path(str(path), run_name="__sweep__").get("sweep")
    except BadField as error:
        raise LowbitError(f"{file}, line {_line_of(error, path)}: {error}") from None
    except (Exception, SystemExit) as error:
        raise LowbitError(f"Cannot load {file}. {describe(error, path)}") from error
    if not isinstance(sweep, Sweep):
        problem = "defines no `sweep`" if sweep is None else "has a `sweep` that is no lb.Sweep"
        raise LowbitError(
            f"{file} {problem}. End it with `sweep = lb.Sweep(...)`; "
            "`lowbit-bench init` writes an example."
        )
    return replace(sweep, origin=Origin(path, source, is_sweep_file=True))


def _find(file: str | Path) -> Path:
    path = Path(file).expanduser()
    if path.is_file():
        return path.absolute()
    if str(file) in examples():
        return examples()[str(file)]
    raise LowbitError(f"There is no file {file}. The examples are: {', '.join(examples())}.")


def _line_of(error: BadField, path: Path) -> int | None:
    """The line of the wrong argument; a traceback gives only that of the whole call."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    call = frames[-1]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Call) and node.lineno == call.lineno:
            for keyword in node.keywords:
                if keyword.arg == error.field:
                    return keyword.lineno
    return call.lineno
