"""Sweeps in the surroundings that users start them from."""

import os
import subprocess
import sys

import nbformat
import pytest
import uv
from nbclient import NotebookClient

import lowbit_bench as lb
from tests.search.helpers import trials

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these use the cpu target")

# Reading stays allowed, as Python itself may lie in root's home.
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
AS_NOBODY += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
CELLS = [
    """
import lowbit_bench as lb
from torch import nn

class Net(nn.Sequential):
    def __init__(self, width):
        super().__init__(nn.Linear(2, width), nn.ReLU(), nn.Linear(width, 2))
""",
    """
sweep = lb.Sweep(
    data=lb.data.checkerboard(),
    space={"width": [4, 8, 16]},
    model=lambda p: Net(p["width"]),
    recipe=lambda p: lb.recipes.QAT(epochs=1),
    constraints=["size_bytes < 1MB"],  # so that workers screen each setting
    baseline=False,
)
""",
    "lb.run(sweep, trials=2)",
    "lb.run(sweep, trials=3, workers=0)",
]


def test_a_user_who_is_not_root_runs_it_with_uv_beside_a_large_data_folder(place):
    with (place.root / "images.bin").open("wb") as large:
        large.truncate(2**30)  # Ray would refuse to upload it
    (place.root / "pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"\n')
    prefix = [uv.find_uv_bin(), "run", "--offline", "--active", "--no-sync"]
    if os.geteuid() == 0:
        subprocess.run(["chown", "-R", "65534", place.root], check=True)
        for folder in (p for p in place.root.parents if "pytest-of-" in str(p)):  # private ones
            folder.chmod(0o711)
        prefix = [*AS_NOBODY, *prefix]
    env = {"HOME": str(place.root), "LOWBIT_BENCH_CACHE": "", "VIRTUAL_ENV": sys.prefix}
    assert place.sweep("--trials", 2, env=env, prefix=prefix).wait() == 0, place.stderr
    assert (place.root / "lowbit-bench.db").stat().st_uid != 0
    records = lb.results(db=place.root / "lowbit-bench.db")
    assert len(trials(records)) == 2 and (records["state"] == "complete").all()


def test_training_keeps_to_a_limit_on_cpus_that_pytorch_does_not_see(place):
    """joblib reads this variable where it reads a container's limit."""
    env = {"LOKY_MAX_CPU_COUNT": "1", "OMP_NUM_THREADS": "2"}
    assert place.sweep("--trials", 1, "--workers", 0, env=env).wait() == 0, place.stderr
    assert {sign.read_text() for sign in place.signs.iterdir()} == {"1"}


def test_a_notebook_sweeps_its_own_class_on_workers_and_resumes(tmp_path):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    NotebookClient(notebook, timeout=300).execute(cwd=str(tmp_path))
    records = lb.results("checkerboard", db=tmp_path / "lowbit-bench.db")
    assert sorted(records["params_width"]) == [4, 8, 16]
    assert (records["state"] == "complete").all()
