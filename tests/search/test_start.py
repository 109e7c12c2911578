"""What happens in the driver's own process, before the workers are there."""

import gc
import os
import subprocess
import sys

import pytest

import lowbit_bench as lb
from lowbit_bench.lazy import collector_paused
from lowbit_bench.search.user_code import is_users_file
from tests.search.helpers import trials
from tests.search.place import RECIPES, SWEEP

ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="uses the cpu target and taskset")


def distilling(place, *options):
    """Runs the project to its end on one CPU, with every setting in need of the teacher."""
    needs = "    needs_teacher = property(lambda self: self.width > 0)\n"
    (place.project / "parts" / "recipes.py").write_text(RECIPES + needs)
    (place.project / "mine.py").write_text(SWEEP.replace("    first=", "    # first="))
    driver = place.sweep(*options, prefix=["taskset", "-c", str(min(os.sched_getaffinity(0)))])
    driver.communicate()
    return driver


def trained_by(place, driver):
    return sorted(width for width, pid, _ in place.fits("*-*-*") if int(pid) == driver.pid)


@ON_LINUX
def test_with_no_core_to_spare_the_first_result_precedes_ray(place):
    driver = distilling(place, "--trials", 2)
    assert driver.returncode == 0, place.stderr
    assert place.stderr.index("Trial 1 (width=2)") < place.stderr.index("Starting 1 worker")
    assert trained_by(place, driver) == ["0", "2"]
    records = lb.results(db=place.root / "lowbit-bench.db")
    assert len(records) == 4 and (records["state"] == "complete").all()
    assert not records["provisional"].any()


@ON_LINUX
def test_a_corner_that_ends_the_driver_goes_to_a_worker_next(place):
    (place.signs / "die-2").touch()
    assert distilling(place, "--trials", 1).returncode == -9
    (place.signs / "die-2").unlink()
    again = distilling(place, "--trials", 1)
    assert again.returncode == 0 and trained_by(place, again) == []
    assert trials(lb.results(db=place.root / "lowbit-bench.db"))["state"].tolist() == ["complete"]


@ON_LINUX
def test_a_setting_of_the_users_choice_never_runs_in_the_driver(place):
    driver = distilling(place, "--trials", 1, "--first", '{"width": 5}')
    assert driver.returncode == 0 and trained_by(place, driver) == ["0"]
    assert [width for width, _, _ in place.fits()] == ["5"]


def test_ray_takes_no_random_numbers_from_a_baseline_that_trains_beside_it():
    code = """
import random
from lowbit_bench.search.cluster import runtime
before = random.getstate()
with runtime.connected(None, 1, 0):
    assert random.getstate() == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_workers_and_drivers_import_only_what_they_need_at_first():
    code = """
import sys
import lowbit_bench.search.cluster.worker
assert not {"sqlalchemy", "pandas"} & set(sys.modules)
import lowbit_bench.search.running, lowbit_bench.targets.onnxruntime
assert not {"sklearn", "onnx"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_collector_is_left_as_it_was():
    with pytest.raises(ImportError), collector_paused():
        with collector_paused():
            pass
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled()


def test_a_library_that_links_to_an_installers_cache_is_not_the_users(tmp_path):
    (cached := tmp_path / "cached.py").touch()
    (tmp_path / "site-packages").mkdir()
    (link := tmp_path / "site-packages" / "library.py").symlink_to(cached)
    assert is_users_file(str(cached)) and not is_users_file(str(link))
