"""The commands that read the store, and `lb.load`."""

import csv
import io
import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import lowbit_bench as lb
from lowbit_bench import cli
from lowbit_bench.export.onnx import to_onnx
from lowbit_bench.graph import reference
from lowbit_bench.graph.onnx_model import OnnxModel
from lowbit_bench.store import Store
from tests.graphs import random_inputs
from tests.stored import CLASSES, GRAPH, MARKUP, RUN, SECRET, add, info, measured, write_demo


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments, status=0, typed=""):
        monkeypatch.setattr(sys, "argv", ["lowbit-bench", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        with pytest.raises(SystemExit) as ended:
            cli.main()
        assert (ended.value.code or 0) == status
        return capsys.readouterr()

    return run


def test_results_lists_sweeps_records_and_fronts(command, demo):
    assert re.search(r"demo +digits +9 of 9 +cpu", command("results", "--db", demo).out)
    records = command("results", "demo", "--db", demo).out
    assert re.search(r"2 +cpu +complete +97.30% +97.10% +2.5 µs +20 kB +2 +2", records)
    assert "**[b](c)**" in records
    assert "\x1b" not in records
    front = command("results", "demo", "--front", "--db", demo).out
    assert re.findall(r"^ +(\d) ", front, re.M) == [*"3265100"]


def test_every_format_holds_the_same_figures(command, demo, tmp_path):
    expected = lb.results(db=demo)
    for suffix in ("parquet", "csv", "json"):
        command("results", "demo", "-o", tmp_path / f"out.{suffix}", "--db", demo)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), expected)
    objects = json.loads((tmp_path / "out.json").read_text())
    with (tmp_path / "out.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["latency_s"] for row in objects] == [*expected["latency_s"][:-1], None]
    assert [float(row["latency_s"]) for row in rows[:-1]] == [*expected["latency_s"][:-1]]
    assert (objects[-1]["reason"], rows[-1]["reason"]) == (MARKUP, f"'{MARKUP}")


def test_awkward_parameters_reach_every_output(command, tmp_path):
    db = tmp_path / "a.db"
    with Store(db) as store:
        run = store.start_run(info(), RUN)
        for value in (1, "=float", [64, 32], None, 2**70) * 2:
            add(store, run, {"odd": value, "Trial": 1, "self": 2**70}, measured())
    for suffix in ("parquet", "csv", "json", "txt"):
        command("results", "demo", "-o", tmp_path / f"out.{suffix}", "--db", db)
    command("report", "demo", "-o", tmp_path / "out.html", "--db", db)
    assert pd.read_csv(tmp_path / "out.csv")["params_odd"][1] == "'=float"


def test_faults_are_short_messages(command, demo, tmp_path):
    for arguments, message in [
        (["results", "--db", tmp_path / "none.db"], "no database"),
        (["results", "nope", "--db", demo], "It holds: 'demo'"),
        (["results", "demo", "-o", demo, "--db", demo], "is a database"),
        (["results", "demo", "-o", tmp_path / "no" / "x.csv", "--db", demo], "Cannot write"),
        (["best", "demo", "--max-size", "1 parsec", "--db", demo], "such as 20kB"),
        (["best", "demo", "--max-size", "1kB", "--db", demo], "Nearest"),
        (["remove", "demo", "--db", tmp_path / "none.db"], "no database"),
    ]:
        out, err = command(*arguments, status=1)
        assert (out, message in err) == ("", True)
    assert not list(tmp_path.iterdir())


def test_best(command, demo):
    out, err = command("best", "demo", "--max-size", "20kB", "--db", demo)
    assert out.startswith("Trial 2: the highest accuracy with size at most 20 kB")
    assert "lowbit-bench export demo 2 --format c" in err
    out, _ = command("best", "demo", "--min-accuracy", "97%", "--format", "json", "--db", demo)
    assert (json.loads(out)["trial"], json.loads(out)["size_bytes"]) == (6, 19_000)


def test_remove_asks_first(command, tmp_path):
    db = write_demo(tmp_path / "a.db")
    for typed in ("", "\n", "n\n"):
        command("remove", "demo", "--db", db, typed=typed, status=1)
    assert len(lb.results(db=db)) == 11
    command("remove", "demo", "--db", db, typed="y\n")
    assert lb.results(db=db).empty


def test_the_report_leaves_out_the_source_and_keeps_text_as_text(command, demo, tmp_path):
    command("report", "demo", "--max-size", "20kB", "-o", tmp_path / "r.html", "--db", demo)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "31x smaller, 40x faster" in page
    assert SECRET not in page
    assert "<img src=x" not in page
    assert "&lt;img src=x" in page


def test_a_sweep_with_nothing_measured(command, tmp_path):
    with Store(db := tmp_path / "a.db") as store:
        store.start_run(info(), RUN)
    assert "No model" in command("results", "demo", "--front", "--db", db).out
    assert command("results", "demo", "--format", "json", "--db", db).out == "[]\n"
    assert "no measured model" in command("best", "demo", "--db", db, status=1).err
    command("results", "demo", "--db", db)
    command("report", "demo", "-o", tmp_path / "r.html", "--db", db)


def test_load_runs_the_stored_artifact(tmp_path):
    with Store(db := tmp_path / "a.db") as store:
        run = store.start_run(info(), RUN)
        for artifact in (GRAPH, OnnxModel(to_onnx(GRAPH).SerializeToString())):
            add(store, run, {}, artifact=artifact)
    x = random_inputs(GRAPH, 20)
    expected, (compiled, onnx) = reference.run(GRAPH, x), (lb.load("demo", n, db) for n in (0, 1))
    assert np.array_equal(compiled.scores(x), expected)
    assert np.array_equal(compiled.predict(x.tolist()), expected.argmax(1))
    assert np.allclose(onnx.scores(x), expected, atol=1e-4)
    assert compiled.classes == CLASSES


LIGHT = """
import sys
import lowbit_bench.cli
assert not {"numpy", "pandas", "sqlalchemy"} & set(sys.modules), "--help would be slow"
import lowbit_bench as lb
db = sys.argv[1]
lb.pareto(lb.results(db=db)), lb.best("demo", db=db), lb.to_optuna("demo", db)
lb.load("demo", 1, db)
import dashboard.app, lowbit_bench.report, lowbit_bench.targets.cpu
assert not {"torch", "ray"} & set(sys.modules)
"""


def test_reading_imports_neither_torch_nor_ray(demo, pytestconfig):
    subprocess.run([sys.executable, "-c", LIGHT, demo], check=True, cwd=pytestconfig.rootpath)
