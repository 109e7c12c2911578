"""The command in real processes, with real Ray, stopped and killed at awkward moments."""

import ipaddress
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

import lowbit_bench as lb
from lowbit_bench.store import Reader
from tests.search.helpers import trials, wait_for
from tests.search.node import end, family
from tests.search.place import SWEEP
from tests.servers.postgres import postgres  # noqa: F401

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these use the cpu target")


def all_ended(processes):
    def runs(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return not any(map(runs, processes))


def addresses(processes):
    """Both ends of every socket that the processes hold."""
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for socket in process.net_connections("inet"):
                found |= {end.ip for end in (socket.laddr, socket.raddr) if end}
    return {getattr(ip, "ipv4_mapped", None) or ip for ip in map(ipaddress.ip_address, found)}


def test_a_killed_worker_and_a_killed_driver_cost_only_their_trials(place):
    long_folder = place.root / ("t" * 120)
    long_folder.mkdir()
    (place.signs / "hold-3").touch()
    (place.signs / "hold-4").touch()
    one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    driver = place.sweep(env={"TMPDIR": str(long_folder)}, prefix=one_cpu)

    ((_, pid, _),) = wait_for(lambda: place.fits("3-*"), driver)
    assert "Starting 1 worker." in place.stderr
    assert {sign.read_text() for sign in place.signs.glob("2-*")} == {"1"}
    found = addresses(family(driver))
    assert found and all(ip.is_loopback for ip in found)
    commands = [" ".join(process.cmdline()) for process in family(driver)]
    assert not any("dashboard/dashboard.py" in command for command in commands)  # it phones out
    (ray_folder,) = {w.split("=")[1] for c in commands for w in c.split() if "--temp_dir=" in w}

    os.kill(int(pid), signal.SIGKILL)
    (place.signs / "hold-3").unlink()
    wait_for(lambda: place.fits("4-*"), driver)
    everyone = family(driver)
    driver.kill()
    wait_for(lambda: all_ended(everyone), patience_s=30)
    assert not Path(ray_folder).exists() and "(raylet)" not in place.stderr

    (place.signs / "hold-4").unlink()
    resumed = place.sweep("--workers", 0, env={"PYTHONPROFILEIMPORTTIME": "1"})
    table, _ = resumed.communicate()
    assert resumed.returncode == 0, place.stderr
    imported = {line.rpartition("|")[2].strip() for line in place.stderr.splitlines()}
    assert "torch" in imported and "ray" not in imported
    assert "accuracy" in table and "chatter" not in table
    assert "lowbit-bench results mine" in place.stderr
    records = lb.results("mine", db=place.root / "lowbit-bench.db")
    assert trials(records)["params_width"].tolist() == [2, 3, 4, 5]
    assert (records["state"] == "complete").all() and records["latency_s"].notna().all()
    assert sorted(width for width, _, _ in place.fits()) == ["2", "3", "3", "4", "4", "5"]


def test_a_paused_worker_and_a_trial_that_kills_its_workers_hold_up_no_other(place):
    (place.signs / "hold-2").touch()
    (place.signs / "die-3").touch()
    driver, db = place.sweep("--workers", 2), place.root / "lowbit-bench.db"
    ((_, pid, _),) = wait_for(lambda: place.fits("2-*"), driver)
    os.kill(int(pid), signal.SIGSTOP)
    (place.signs / "hold-2").unlink()

    def states():
        return trials(lb.results(db=db)).set_index("params_width")["state"].to_dict()

    meanwhile = {2: "running", 3: "failed", 4: "complete", 5: "complete"}
    wait_for(lambda: time.sleep(0.5) or states() == meanwhile, driver)
    os.kill(int(pid), signal.SIGCONT)
    assert driver.wait(timeout=120) == 0, place.stderr
    assert states() == meanwhile | {2: "complete"} and "Is memory short?" in place.stderr
    assert sorted(width for width, _, _ in place.fits()) == [*"233345"]


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 0), (signal.SIGTERM, 2)])
def test_a_signal_stops_everything_and_says_how_to_resume(place, number, workers):
    (place.signs / "hold-here").touch()
    # A shell's background jobs ignore SIGINT, and would hand that down.
    driver = place.sweep("--workers", workers, prefix=["env", "--default-signal=INT"])
    wait_for(lambda: place.fits("2-*" if workers else "0-*"), driver)
    everyone = family(driver)
    driver.send_signal(number)
    assert driver.wait(timeout=30) == 128 + number
    assert "run the same command again" in place.stderr and "Traceback" not in place.stderr
    wait_for(lambda: all_ended(everyone), patience_s=30)


def test_a_cluster_into_postgresql_survives_the_loss_of_a_node(place, postgres):  # noqa: F811
    place.env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # the driver too stays on loopback

    def node(name, *head):
        env = {"NODE": name, "LOWBIT_BENCH_CACHE": str(place.root / f"cache-{name}")}
        command = [sys.executable, Path(__file__).with_name("node.py"), folder, "1", *head]
        process = subprocess.Popen(
            command, env=os.environ | place.env | env, stdout=subprocess.PIPE, text=True
        )
        place.started.append(process)
        return process, next(line for line in process.stdout if "address " in line).split()[1]

    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        (place.signs / "hold-head").touch()
        (place.signs / "hold-late").touch()
        db = postgres.new_database()
        head, address = node("head")
        driver = place.sweep("--address", address, "--db", db, "--gpus-per-trial", 0.5)
        wait_for(lambda: "Starting 1 worker." in place.stderr, driver)
        shutil.rmtree(place.project)  # from here on, only the driver has the code

        late, _ = node("late", address)
        ((lost, _, _),) = wait_for(lambda: place.fits("*-*-late"), driver)
        assert all(ip.is_loopback for ip in addresses(family(head) + family(driver)))
        end(late)
        (place.signs / "hold-head").unlink()
        driver.communicate(timeout=120)
        end(head)

    assert driver.returncode == 0, place.stderr
    records = lb.results("mine", db=db)
    assert trials(records)["params_width"].tolist() == [2, 3, 4, 5]
    assert (records["state"] == "complete").all() and records["latency_s"].notna().all()
    assert sorted(width for width, _, _ in place.fits("[0-9]*")) == sorted([*"02345", lost])
    with Reader(db) as reader:
        assert len(reader.trials("mine")) == 5


def test_kills_at_random_moments_lose_nothing_and_replay_nothing(place):
    """$LOWBIT_BENCH_KILLS sets how many."""
    kills, rng = int(os.environ.get("LOWBIT_BENCH_KILLS", "2")), random.Random(0)
    wide = SWEEP.replace("[2, 3, 4, 5, 6]}", "list(range(2, 2000))}")
    (place.project / "mine.py").write_text(wide)
    db, finished = place.root / "lowbit-bench.db", {}

    def fits_of_finished():
        with Reader(db) as reader:
            done = [t for t in reader.trials("mine") if t.state == "complete" and not t.baseline]
        return {t.params["width"]: place.fits(f"{t.params['width']}-*") for t in done}

    for turn in range(kills):
        before = len(place.fits())
        driver = place.sweep("--trials", 1999, "--workers", 0 if turn % 2 else 2)
        wait_for(lambda before=before: len(place.fits()) > before, driver)
        time.sleep(rng.uniform(0, 2))
        everyone = family(driver)
        driver.kill()
        driver.wait()  # it shows as a zombie while its last thread still holds the lock
        wait_for(partial(all_ended, everyone), patience_s=30)
        assert "running" not in set(lb.results(db=db)["state"])
        assert finished.items() <= (finished := fits_of_finished()).items()

    asked = len(trials(lb.results(db=db))) + 2
    assert place.sweep("--trials", asked, "--workers", 0).wait() == 0, place.stderr
    assert finished.items() <= fits_of_finished().items()
    records = lb.results(db=db)
    assert len(trials(records)) == trials(records)["params_width"].nunique() == asked
    assert (records["state"] == "complete").all() and records["latency_s"].notna().all()
