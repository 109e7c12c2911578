"""Keeps tests off the network and out of the user's files."""

import os
import socket

import pytest

from lowbit_bench.paths import cache_dir

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    (cache / "fhe").symlink_to(cache_dir("fhe"))  # making that environment needs the network
    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))  # held but never listening, so downloads fail at once
        patch.setenv("LOWBIT_BENCH_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        patch.setenv("LOWBIT_BENCH_CACHE", str(cache))
        patch.delenv("LOWBIT_BENCH_DB", raising=False)
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every program that tests need, so a skip there would hide a broken set-up."""
    report = yield
    if report.skipped and os.environ.get("LOWBIT_BENCH_NO_SKIPS"):
        report.outcome = "failed"
    return report
