"""Input past a stated limit is refused before it takes the memory that it would need."""

import subprocess
import sys

import pytest

from lowbit_bench.models import limit
from tests.search.helpers import trials

CAPPED = """
import resource, sys
import lowbit_bench as lb
from torch import nn
from tests.search import helpers

def refusal(**changes):
    try:
        return lb.run(helpers.sweep(**changes), db=sys.argv[1], workers=0)
    except lb.LowbitError as error:
        print(error)

refusal(space={"width": range(10**12)})
refusal(space={str(number): [0] for number in range(10**4)})
refusal(model=lambda p: lb.models.mlp(6, [30_000, 30_000], 2))
resource.setrlimit(resource.RLIMIT_DATA, (2**32, 2**32))
refusal(model=lambda p: nn.Linear(6, 10**10))
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_huge_spaces_and_models_are_refused_in_little_memory(tmp_path, pytestconfig):
    command = [sys.executable, "-c", CAPPED, tmp_path / "a.db"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    choices, parameters, weights, memory, peak_kb = done.stdout.splitlines()
    assert "Give 1 to 10000" in choices and "at most 1000 parameters" in parameters
    assert "over 200,000,000 weights" in weights and "do not fit in memory" in memory
    assert int(peak_kb) < 2**20  # the third model alone would take 3.6 GB


def test_a_setting_past_the_limit_is_infeasible_and_the_sweep_goes_on(run, monkeypatch):
    monkeypatch.setattr(limit, "MAX_WEIGHTS", 100)
    records = trials(run(space={"width": [4, 16]})).set_index("params_width")
    assert records["state"].to_dict() == {4: "complete", 16: "infeasible"}
    assert "over 100 weights" in records["reason"][16]
