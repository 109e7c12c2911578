"""The wheel works away from the checkout, with no network and no data folder."""

import subprocess
import sys
from pathlib import Path

import requests

import lowbit_bench as lb
from tests.servers import browser


def test_the_wheel_sweeps_and_serves(tmp_path, monkeypatch):
    def python(*arguments):
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    python("-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, Path(__file__).parents[1])
    site, (wheel,) = tmp_path / "site", tmp_path.glob("*.whl")
    python("-m", "pip", "install", "--no-index", "--no-deps", "--target", site, wheel)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("LOWBIT_BENCH_DATA", str(tmp_path / "no data"))
    found = python("-c", "from lowbit_bench.paths import bundled; print(bundled('alembic'))")
    assert Path(found.stdout.strip()).is_relative_to(site)

    options = ["--trials", "1", "--workers", "0"]
    done = python("-m", "lowbit_bench.cli", "sweep", "mnist_bnn", *options)
    assert "Going on with the 5,000 MNIST images" in done.stderr
    records = lb.results("mnist_bnn-mnist-5k")
    assert set(records["dataset"]) == {"mnist-5k"} and records["test_accuracy"].min() > 0.75
    with browser.dashboard("lowbit-bench.db") as (_, url):
        assert requests.get(url, timeout=60).ok
