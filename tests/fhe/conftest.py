import pytest

from lowbit_bench.paths import cache_dir
from lowbit_bench.targets.fhe import FHE, environment
from tests.servers.sshd import sshd  # noqa: F401


@pytest.fixture(scope="package")
def concrete():
    """The Python of Concrete's environment."""
    if not environment.is_ready(cache_dir("fhe")):
        pytest.skip("Concrete is not installed; `lowbit-bench check fhe` installs it")
    yield str(environment.python_in(cache_dir("fhe")))
    FHE().close()
