import sys

import pytest

import lowbit_bench as lb
from tests.search import helpers
from tests.search.place import place  # noqa: F401


@pytest.fixture
def run(tmp_path):
    """Runs a small sweep in this process, always into the same database."""
    helpers.fits.items.clear()

    def run(**changes):
        return lb.run(helpers.sweep(**changes), db=tmp_path / "sweeps.db", workers=0)

    run.db = tmp_path / "sweeps.db"
    return run


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder for a user's files. Modules imported from it are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
