"""Databases that are missing, foreign, newer, read-only or out of reach."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import traceback
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import optuna
import psutil
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect, text

import lowbit_bench as lb
from lowbit_bench.errors import LowbitError
from lowbit_bench.paths import bundled
from lowbit_bench.store import Reader, Store, engines, frames, tables
from tests.servers.postgres import PASSWORD
from tests.stored import RUN, add, info, write_demo


def test_migrations_and_tables_agree(store):
    assert ScriptDirectory(bundled("alembic")).get_current_head() == tables.REVISION
    with store.reading() as connection:
        options = {"version_table": tables.VERSION_TABLE, "compare_type": True}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, tables.metadata) == []
        view = [column["name"] for column in inspect(connection).get_columns("lowbit_records")]
    assert view == [*frames.DTYPES, "params", "metrics", "extras"]


def test_reading_creates_nothing(db, tmp_path):
    for _ in range(2):
        with pytest.raises(LowbitError, match=r"no database|holds no"):
            lb.results(db=db)
    assert not list(tmp_path.iterdir())


def test_it_shares_a_database_with_optuna(tmp_path):
    url = f"sqlite:///{tmp_path}/both.db"
    study = optuna.create_study(storage=url, study_name="theirs")
    study.optimize(lambda trial: 1.0, n_trials=2)
    with pytest.raises(LowbitError, match="holds no lowbit-bench sweeps"):
        lb.results(db=url)
    assert lb.results(db=write_demo(url))["trial"].nunique() == 10
    assert len(optuna.load_study(study_name="theirs", storage=url).trials) == 2


def test_it_leaves_tables_with_mlflows_names_alone(tmp_path):
    names = ("alembic_version", "experiments", "runs", "metrics", "params", "tags", "datasets")
    with closing(sqlite3.connect(tmp_path / "both.db", isolation_level=None)) as theirs:
        for name in names:
            theirs.execute(f"CREATE TABLE {name} AS SELECT 'theirs' AS version_num")
        db = write_demo(tmp_path / "both.db")
        assert lb.results(db=db)["trial"].nunique() == 10
        with Store(db) as store:
            store.remove("demo")
        for name in names:
            assert theirs.execute(f"SELECT * FROM {name}").fetchall() == [("theirs",)]


def test_a_newer_schema_is_refused(store, db):
    with store.writing() as connection:
        connection.execute(text(f"UPDATE {tables.VERSION_TABLE} SET version_num = '9999'"))
    for kind in (Reader, Store):
        with pytest.raises(LowbitError, match="newer lowbit-bench"):
            kind(db)


@pytest.mark.parametrize("content", [b"notes\n" * 100, b"x"])
def test_a_file_that_is_no_database_is_left_alone(tmp_path, content):
    path = tmp_path / "notes.txt"
    path.write_bytes(content)
    for kind in (Reader, Store):
        with pytest.raises(LowbitError, match="not a database"):
            kind(path)
        with pytest.raises(LowbitError, match="is a folder"):
            kind(tmp_path)
    assert path.read_bytes() == content
    assert list(tmp_path.iterdir()) == [path]


READ_ONLY = """
import os, sys
import lowbit_bench as lb
from lowbit_bench.store import Store
print(len(lb.results(db=sys.argv[1])), Store(sys.argv[1]).close())  # loads all that is needed
os.chmod(sys.argv[1], 0o444), os.chmod(os.path.dirname(sys.argv[1]), int(sys.argv[2], 8))
if os.geteuid() == 0:  # root may write anywhere
    os.setuid(65534)
print(len(lb.results(db=sys.argv[1])), os.listdir(os.path.dirname(sys.argv[1])))
Store(sys.argv[1])
"""


@pytest.mark.parametrize("folder_mode", ["555", "777"])
def test_a_read_only_database_can_be_read(tmp_path, folder_mode):
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copy(write_demo(tmp_path / "a.db"), folder)
        command = [sys.executable, "-c", READ_ONLY, path, folder_mode]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout.splitlines()[1] == "11 ['a.db']", done.stderr
    assert "is read-only" in done.stderr


def test_a_full_disk_loses_nothing(tmp_path):
    with Store(tmp_path / "a.db") as store:
        run = store.start_run(info(), RUN)
        add(store, run, {})
        with store.engine.connect() as connection:  # SQLite then fails as on a full disk
            connection.exec_driver_sql("PRAGMA max_page_count = 64")
        with pytest.raises(LowbitError, match="disk is full"):
            add(store, run, {}, weights=os.urandom(2**20))
        assert [trial.state for trial in store.trials("demo")] == ["complete", "running"]


@pytest.mark.parametrize(("file_system", "journal"), [("ext4", "wal"), ("nfs4", "delete")])
def test_wal_is_for_local_disks(tmp_path, monkeypatch, file_system, journal):
    mounts = [("/", "ext4"), (str(tmp_path.resolve()), file_system)]
    mounts = [SimpleNamespace(mountpoint=point, fstype=kind) for point, kind in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    with closing(sqlite3.connect(write_demo(tmp_path / "a.db"))) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == (journal,)


def test_the_default_database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert engines.locate(None) == Path("lowbit-bench.db").resolve()
    monkeypatch.setenv("LOWBIT_BENCH_DB", "sqlite:///other.db")
    assert engines.locate(None) == Path("other.db").resolve()
    assert engines.locate("given.db") == Path("given.db").resolve()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://tester:wrong-{secret}@127.0.0.1:{port}/postgres",
        "postgresql://tester:{secret}@127.0.0.1:{port}/missing",
        "postgresql://tester@127.0.0.1:{port}/postgres?password={secret}",
        "postgresql://tester:{secret}@127.0.0.1:{port}/postgres?nonsense=1",
        "postgresql://tester:a@{secret}@127.0.0.1:{port}/postgres",
        "postgresql://tester:{secret}/postgres",
        "postgresql:/tester:{secret}@127.0.0.1:{port}/postgres",
        "mysql://tester:{secret}@127.0.0.1:{port}/postgres",
        "host=127.0.0.1 port={port} password={secret}",
    ],
)
def test_passwords_never_show(postgres, url):
    with pytest.raises(LowbitError) as caught:
        Reader(url.format(secret=PASSWORD, port=postgres.port))
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
