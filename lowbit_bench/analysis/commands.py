"""Commands for a user to copy, quoted for a shell and with no password."""

import shlex

from lowbit_bench.analysis.wording import Record
from lowbit_bench.store import engines
from lowbit_bench.store.values import Run, SweepInfo


def export_format(record: Record) -> str:
    """The format of what the record measured."""
    if str(record["target"]).startswith("fhe"):
        return "fhe"
    return "c" if str(record["runtime"]).startswith("c-") else "onnx"


def export(record: Record, db: engines.Db) -> str:
    """Writes what the record measured."""
    format = export_format(record)
    options = ["--format", format, *(["--target", record["target"]] if format == "c" else [])]
    return line(["export", record["sweep"], str(record["trial"]), *options, "-o", "model"], db)


def sweep(info: SweepInfo, run: Run) -> str:
    """Runs the sweep again under another name, as under its own it would only resume."""
    options = ["--name", f"{info.name}-again", "--seed", str(run.seed)]
    return line(["sweep", run.file or "FILE", *options, "--trials", str(info.trials)], None)


def line(arguments: list[str], db: engines.Db) -> str:
    where = ["--db", engines.label(engines.locate(db))] if db else []
    return shlex.join(["lowbit-bench", *arguments, *where])
