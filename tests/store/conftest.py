import pytest

from lowbit_bench.store import Store
from tests.servers.postgres import postgres  # noqa: F401
from tests.stored import RUN, info


@pytest.fixture(params=["sqlite", "postgresql"])
def db(request, tmp_path):
    """A database that holds nothing yet."""
    if request.param == "sqlite":
        return str(tmp_path / "résultats 100% #1?.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def store(db):
    with Store(db) as opened:
        yield opened


@pytest.fixture
def run(store):
    return store.start_run(info(), RUN)
