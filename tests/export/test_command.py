import json
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from typer.testing import CliRunner

from lowbit_bench import export, models, recipes
from lowbit_bench.cli import app
from lowbit_bench.data import checkerboard
from lowbit_bench.errors import LowbitError
from lowbit_bench.graph import reference
from lowbit_bench.graph.onnx_model import OnnxModel
from lowbit_bench.lowering import lower
from lowbit_bench.records import Timing
from lowbit_bench.search.loading import load
from lowbit_bench.store import Store
from lowbit_bench.store.values import Measurement, Outcome, Run, SweepInfo
from lowbit_bench.targets.onnxruntime import OnnxRuntime

SOURCE = """
import lowbit_bench as lb

sweep = lb.Sweep(
    data=lb.data.checkerboard(),
    space={"width": [8, 16]},
    model=lambda p: lb.models.mlp(2, [p["width"]], 2, weight_bits=2, act_bits=2),
    recipe=lambda p: lb.recipes.QAT(epochs=1),
)
"""
LOWERED, BASELINE, FAILED = range(3)


def measured(target, arch, isa):
    details = {"arch": arch, "isa": isa}
    return Measurement(target, Timing("device", "c", 1, [1.0], details=details))


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.delitem(sys.modules, "my_sweep", raising=False)
    (tmp_path / "my_sweep.py").write_text(SOURCE)
    return load("my_sweep.py")


@pytest.fixture
def store(sweep):
    """Holds the sweep "kept" with its splits, and "huge" without."""
    torch.manual_seed(0)
    data, model = sweep.data, sweep.model({"width": 8})
    twin = models.float_twin(model)
    outcomes = [
        Outcome(
            "complete",
            artifact=lower(model, data),
            weights=recipes.weights_bytes(model),
            measurements=[
                measured("ssh://pi", "aarch64", "neon"),
                measured("cpu", "x86_64", "avx2"),
            ],
        ),
        Outcome(
            "complete", artifact=export.onnx_model(twin, data), weights=recipes.weights_bytes(twin)
        ),
        Outcome("failed", reason="it diverged"),
    ]
    with Store() as store:
        for name in ("kept", "huge"):
            targets = ["onnxruntime", "ssh://pi", "cpu"]
            info = SweepInfo(
                name, "board", data.fingerprint, {}, {}, [], {}, ["0", "1"], targets, 2
            )
            run = store.start_run(info, Run(None, None, 0, {}, {}))
            for number, outcome in enumerate(outcomes):
                store.start_trial(run, {"width": 8}, seed=0, baseline=number == BASELINE)
                store.finish_trial(name, number, outcome)
        store.save_splits("kept", data.val, data.test)
        yield store


def command(*arguments):
    result = CliRunner().invoke(app, ["export", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout.splitlines()


def test_onnx_is_the_stored_model(store, sweep, tmp_path):
    assert command("kept", LOWERED, "--format", "onnx", "-o", "new/out") == ["new/out/model.onnx"]
    written, x = OnnxModel((tmp_path / "new/out/model.onnx").read_bytes()), sweep.data.val.x
    expected = reference.run(store.artifact("kept", LOWERED), x)
    assert np.array_equal(OnnxRuntime().scores(written, x), expected)
    (path,) = command("kept", LOWERED, "--format", "qonnx", "-o", "new/out")
    assert "Quant" in {node.op_type for node in onnx.load(path).graph.node}


@pytest.mark.parametrize("trial", [LOWERED, BASELINE])
def test_the_note_beside_the_weights_runs(store, tmp_path, trial):
    command("kept", trial, "--format", "torch", "-o", ".")
    names = {}
    exec(re.search(r"```python(.*)```", (tmp_path / "loading.md").read_text(), re.S)[1], names)
    assert recipes.weights_bytes(names["model"]) == store.file("kept", trial, "weights")
    assert json.loads((tmp_path / "trial.json").read_text())["classes"] == ["0", "1"]


def test_c_has_the_kernels_that_were_measured_without_reaching_the_board(store):
    def source(**options):
        return b"".join(export.files(store, "kept", LOWERED, "c", **options).values())

    assert source() == source(target="ssh://pi")
    assert b"arm_neon.h" in source()
    assert b"-mavx2" in source(target="cpu")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_c_for_a_sweep_without_stored_splits_builds(store, tmp_path):
    options = ["--target", "cpu:portable", "--prefix", "board", "-o", "c"]
    command("huge", LOWERED, "--file", "my_sweep.py", *options)
    assert "board_" in (tmp_path / "c/model.h").read_text()
    subprocess.run(["cc", "-std=c99", "c/model.c", "c/main.c", "-o", "check"], check=True)
    assert subprocess.run(["./check"], capture_output=True, check=False).returncode == 0


def test_what_cannot_be_exported_says_why(store):
    assert [export.available(store, "kept", trial) for trial in range(3)] == [
        ["c", "onnx", "qonnx", "torch"],
        ["onnx", "torch"],
        [],
    ]
    for arguments, options, message in [
        (("kept", LOWERED, "tflite"), {}, "Choose from"),
        (("kept", 9, "c"), {}, "no trial 9"),
        (("kept", FAILED, "onnx"), {}, "it diverged"),
        (("kept", FAILED, "torch"), {}, "no weights"),
        (("kept", BASELINE, "c"), {}, "no integer graph"),
        (("kept", LOWERED, "c"), {"target": "onnxruntime"}, "runs no C"),
        (("kept", LOWERED, "c"), {"prefix": "2 x"}, "C name"),
        (("kept", LOWERED, "onnx"), {"prefix": "x"}, "Only the c format"),
        (("huge", LOWERED, "c"), {}, "--file"),
        (("huge", LOWERED, "c"), {"data": checkerboard(rotation=1)}, "not the data"),
    ]:
        with pytest.raises(LowbitError, match=message):
            export.files(store, *arguments, **options)


def test_an_export_replaces_only_what_an_export_wrote(tmp_path):
    def texts():
        return {path.name: path.read_text() for path in tmp_path.glob("[!.]*")}

    (tmp_path / "notes").write_text("mine")
    export.save({"model.c": b"1", "main.c": b"first"}, tmp_path)
    export.save({"model.c": b"2", "main.c": b"second"}, tmp_path)
    assert texts() == {"notes": "mine", "model.c": "2", "main.c": "second"}

    (tmp_path / "main.c").write_text("edited")
    for name in ("main.c", "notes", "notes/inner"):
        with pytest.raises(LowbitError, match=f"already holds {name}"):
            export.save({"model.c": b"3", name: b"third"}, tmp_path)
    with pytest.raises(LowbitError, match="Cannot write"):
        export.save({"model.c": b"3"}, tmp_path / "notes")
    assert texts() == {"notes": "mine", "model.c": "2", "main.c": "edited"}
