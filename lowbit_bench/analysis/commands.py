"""Commands for a user to copy, quoted for a shell and with no password."""

import json
import shlex

from lowbit_bench.analysis.wording import Record
from lowbit_bench.store import engines
from lowbit_bench.store.values import Run, Trial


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


def again(sweep: str, run: Run, trial: Trial) -> str:
    """Trains the trial's setting with its seed, under another name, or it would only resume."""
    name, first = f"{sweep}-{trial.number}-again", [] if trial.baseline else [trial.params]
    if not run.file:  # a notebook or a script
        return f"lb.run(sweep, name={name!r}, seed={run.seed}, trials=1, first={first!r})"
    options = ["--name", name, "--seed", str(run.seed), "--trials", "1"]
    options += ["--first", json.dumps(*first)] if first else []
    return line(["sweep", run.file, *options], None)


def line(arguments: list[str], db: engines.Db) -> str:
    where = ["--db", engines.label(engines.locate(db))] if db else []
    return shlex.join(["lowbit-bench", *arguments, *where])
