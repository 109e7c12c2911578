import pytest

from tests.stored import write_demo


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """For reading only."""
    return str(write_demo(tmp_path_factory.mktemp("demo") / "demo.db"))
