import subprocess
import sys
import threading
import time

import pytest

from lowbit_bench.search.cluster import watchdog
from lowbit_bench.search.failures import attempt

BUSY = "import time\nwhile time.process_time() < 0.8: pass"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(watchdog, "STALL_S", 0.3)


@pytest.mark.parametrize("hang", [lambda: time.sleep(60), lambda: threading.Event().wait(60)])
def test_a_task_that_hangs_fails_with_its_place(hang):
    with watchdog.watched():
        failure = attempt(hang)
    assert "hung here" in failure.reason and "test_watchdog.py" in failure.trace


def test_work_in_a_child_process_is_no_hang():
    with watchdog.watched():
        assert subprocess.run([sys.executable, "-c", BUSY]).returncode == 0
