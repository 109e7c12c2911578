"""Several processes on one database, and processes that die."""

import multiprocessing
import threading
import time

import pytest

import lowbit_bench as lb
from lowbit_bench.errors import LowbitError
from lowbit_bench.store import Store, frames, locks
from lowbit_bench.store.database import NoDatabase
from tests.stored import GRAPH, RUN, add, info, measured

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["tests.stored", "alembic.command", "psycopg", "pytest", "pandas"])


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(locks, "WAIT_S", 0.2)


def drive(db, name, together, trials):
    together.wait()
    with Store(db) as store, store.lock(name):
        run = store.start_run(info(name), RUN)
        for _ in range(trials):
            add(store, run, {}, measured(), sweep=name, artifact=GRAPH)


def test_eight_sweeps_start_at_once_on_a_new_database(db):
    together = processes.Barrier(8)
    drivers = [processes.Process(target=drive, args=(db, f"s{i}", together, 5)) for i in range(8)]
    for driver in drivers:
        driver.start()
    while any(driver.is_alive() for driver in drivers):
        try:
            frame = lb.results(db=db)
            assert frame["accuracy"].notna().equals(frame["state"] == "complete")
            assert set(frame["state"]) <= {"running", "complete"}
        except NoDatabase:
            time.sleep(0.05)
    assert [driver.exitcode for driver in drivers] == [0] * 8
    assert lb.results(db=db).groupby("sweep")["trial"].agg(list).tolist() == [[*range(5)]] * 8


def hold(db, started):
    with Store(db) as store, store.lock("demo"):
        run = store.start_run(info(), RUN)
        add(store, run, {}, measured())
        store.start_trial(run, {}, seed=0)
        started.set()
        time.sleep(60)


def test_a_second_driver_is_told_until_the_first_is_killed(db, store):
    started = processes.Event()
    first = processes.Process(target=hold, args=(db, started))
    first.start()
    try:
        assert started.wait(60)
        assert store.results()["state"].tolist() == ["complete", "running"]
        with pytest.raises(LowbitError, match="Another process is running the sweep 'demo'"):
            store.remove("demo")
        with store.lock("another"):
            pass
    finally:
        first.kill()
        first.join()
    with store.lock("demo"):
        assert [trial.state for trial in store.trials("demo")] == ["complete", "running"]
    assert store.results()[["state", "reason"]].values[1].tolist() == [
        "stopped",
        frames.INTERRUPTED,
    ]


def test_writes_and_the_lock_outlast_a_restart_of_the_server(postgres):
    db = postgres.new_database()
    with Store(db) as store, store.lock("demo"):
        run = store.start_run(info(), RUN)
        postgres.stop()
        later = threading.Timer(0.3, postgres.start)
        later.start()
        add(store, run, {}, measured())
        later.join()
        assert store.is_running("demo")
    assert lb.results(db=db)["state"].tolist() == ["complete"]
