"""Commands for a user to copy, quoted for a shell and with no password."""

import shlex

from lowbit_bench.analysis.wording import Record
from lowbit_bench.store import engines
from lowbit_bench.store.values import Run, SweepInfo


def export(record: Record, db: engines.Db) -> str:
    """Writes what the record measured."""
    target, runtime = str(record["target"]), str(record["runtime"])
    if target.startswith("fhe"):
        options = ["--format", "fhe"]
    elif runtime.startswith("c-"):
        options = ["--format", "c", "--target", target]
    else:
        options = ["--format", "onnx"]
    return line(["export", record["sweep"], str(record["trial"]), *options, "-o", "model"], db)


def sweep(info: SweepInfo, run: Run) -> str:
    """Runs the sweep again under another name, as under its own it would only resume."""
    options = ["--name", f"{info.name}-again", "--seed", str(run.seed)]
    return line(["sweep", run.file or "FILE", *options, "--trials", str(info.trials)], None)


def line(arguments: list[str], db: engines.Db) -> str:
    where = ["--db", engines.label(engines.locate(db))] if db else []
    return shlex.join(["lowbit-bench", *arguments, *where])
