"""What is written comes back, on SQLite and on PostgreSQL."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sqlalchemy import func, select, text, update

import lowbit_bench as lb
from lowbit_bench.data import Split
from lowbit_bench.errors import LowbitError
from lowbit_bench.graph import layer_costs, pack
from lowbit_bench.graph.onnx_model import OnnxModel
from lowbit_bench.records import Epoch
from lowbit_bench.store import tables, writer
from lowbit_bench.store.values import Measurement, Outcome, latency
from tests.stored import GRAPH, RUN, add, info, measured, write_demo


def count(store, table):
    with store.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_a_trial_comes_back_whole(store, run):
    record = measured(columns={"ram_bytes": 64, "lookups": 3}, details={"flags": ["-O2"]})
    record = replace(record, metrics={"f1": 0.5}, agreement=0.99, disagrees=True, provisional=True)
    curve = [Epoch(1, 0.5, 0.8, 1.5, [[1, 0], [2, 3]])]
    params = {"bits": 2, "rate": 0.1 + 0.2, "name": "é'\"", "flag": True, "none": None}
    arrays = {"embedding": np.arange(6.0).reshape(2, 3).T}
    notes = {"kept": np.array([1, 2]), "loss": math.nan, "rate": np.float32(0.5)}
    add(store, run, params, record, artifact=GRAPH, curve=curve, arrays=arrays, notes=notes)

    trial = store.trial("demo", 0)
    assert (trial.params, trial.measurements) == (params, [record])
    assert trial.notes == {"kept": [1, 2], "loss": None, "rate": 0.5}
    assert trial.macs == sum(layer.macs for layer in layer_costs(GRAPH))
    assert pack(store.artifact("demo", 0)) == pack(GRAPH)
    assert store.curve("demo", 0) == curve
    assert np.array_equal(store.arrays("demo", 0)["embedding"], arrays["embedding"])
    assert (store.sweep("demo"), store.run("demo", 0)) == (info(), RUN)


def test_each_trial_keeps_the_source_of_its_own_run(store, run):
    add(store, run, {}, artifact=OnnxModel(b"onnx"))
    add(store, store.start_run(info(trials=20), replace(RUN, source="edited")), {})
    assert [store.run("demo", n).source for n in (0, 1)] == [RUN.source, "edited"]
    assert store.sweep("demo").trials == 20
    assert store.artifact("demo", 0) == OnnxModel(b"onnx")


def test_a_trial_is_never_recorded_twice(store, run):
    add(store, run, {}, measured(0.9))
    store.restart_trial(run, 0)
    assert not store.finish_trial("demo", 0, Outcome("complete", measurements=[measured(0.1)]))
    assert store.results()["accuracy"].tolist() == [0.9]


def test_a_finish_that_fails_midway_leaves_nothing(store, run):
    store.start_trial(run, {}, seed=0)
    broken = Measurement(None, None)
    with pytest.raises(LowbitError):
        store.finish_trial("demo", 0, Outcome("complete", artifact=GRAPH, measurements=[broken]))
    assert store.trial("demo", 0).state == "running"
    assert count(store, tables.blobs) == 0


def test_only_trials_without_a_model_run_again(store, run):
    add(store, run, {}, state="failed", reason="nul \0 and \udc80")
    add(store, run, {}, state="infeasible", artifact=GRAPH)
    assert store.trial("demo", 0).reason == r"nul \0 and \udc80"
    for number in (0, 1):
        store.restart_trial(run, number)
    assert [(t.state, t.reason) for t in store.trials("demo")] == [
        ("running", None),
        ("infeasible", None),
    ]


def test_the_record_is_the_latest_for_each_target_device_and_batch(store, run):
    add(store, run, {}, measured(latency_s=1.0), Measurement("fhe", None, reason="Too wide."))
    assert store.results()[["target", "state"]].values.tolist() == [
        ["cpu", "complete"],
        ["fhe", "infeasible"],
    ]
    later = [measured(latency_s=2.0), measured(latency_s=3.0, batch=8)]
    later += [measured(latency_s=4.0, device="Z"), measured(latency_s=5.0, target="fhe")]
    store.add_measurements("demo", 0, later)
    assert store.results()["latency_s"].tolist() == [2, 3, 4, 5]
    assert count(store, tables.measurements) == 6


def test_results_have_real_dtypes(store, run, db):
    empty = lb.results(db=db)
    add(store, run, {"n": 1, "x": 1, "s": "a", "b": True, "mixed": 1}, measured(latency_s=3e-9))
    add(store, run, {"x": 0.5, "mixed": "float"}, state="failed")
    frame = lb.results("demo", db)
    assert frame.dtypes[list(empty)].equals(empty.dtypes)
    assert frame.filter(like="params_").dtypes.astype(str).tolist() == [
        *("Int64", "float64", "str", "boolean", "object")
    ]
    assert frame["latency_s"][0] == 3e-9
    assert abs(pd.Timestamp.now("UTC") - frame["finished_at"][0]) < pd.Timedelta(minutes=10)


def test_curves_layers_samples_and_the_sql_view(db, store):
    write_demo(db)
    assert lb.curves("demo", 2, db)["loss"].tolist() == [1, 1 / 2, 1 / 3]
    assert len(lb.layers("demo", db=db)) == 9 * len(layer_costs(GRAPH))
    assert lb.samples("demo", 1, db)["latency_s"].median() == 1e-6
    for query in (lb.curves, lb.layers, lb.samples):
        assert query("demo", 9, db).empty
    sql = "SELECT trial FROM lowbit_records WHERE size_bytes < 20000 ORDER BY accuracy DESC"
    with store.reading() as connection:
        assert connection.scalars(text(sql)).all() == [6, 5, 1]


def test_equal_content_is_stored_once_and_goes_with_its_last_sweep(db, store):
    write_demo(db, "a"), write_demo(db, "b")
    assert count(store, tables.blobs) == 3  # one graph, one set of weights, one split
    store.remove("a")
    assert len(store.splits("b")[0]) == 2000
    assert set(store.results()["sweep"]) == {"b"}
    store.remove("b")
    assert [count(store, table) for table in tables.metadata.tables.values()] == [0] * 6


def test_children_are_stored_with_their_parent_and_only_once(store, run):
    for number in range(2):
        store.start_trial(run, {"width": number}, seed=7)
    outcome = Outcome("complete", children=[Outcome("complete", artifact=GRAPH), Outcome("failed")])
    assert [store.finish_trial("demo", 0, outcome) for _ in range(2)] == [True, False]
    found = [(t.number, t.state, t.params, t.has_artifact) for t in store.children("demo", 0)]
    assert found == [(2, "complete", {"width": 0}, True), (3, "failed", {"width": 0}, False)]


def test_large_splits_are_not_kept(store, run, monkeypatch):
    monkeypatch.setattr(writer, "MAX_SPLITS_BYTES", 100)
    split = Split(np.zeros((10, 4), np.uint8), np.zeros(10, np.int64))
    assert not store.save_splits("demo", split, split)
    assert store.splits("demo") is None


def test_a_damaged_model_is_refused(store, run):
    add(store, run, {}, artifact=GRAPH)
    with store.writing() as connection:
        connection.execute(update(tables.blobs).values(content=pack(GRAPH)[:-1] + b"!"))
    with pytest.raises(LowbitError, match="damaged"):
        store.artifact("demo", 0)


def test_what_is_missing_is_named(store, run):
    add(store, run, {}, state="failed", reason="It diverged.")
    with pytest.raises(LowbitError, match=r"no sweep 'dem'.*'demo'"):
        store.results("dem")
    for trial in (1, -1, 2**70, 0.5, "x"):
        with pytest.raises(LowbitError, match="has no trial"):
            store.trial("demo", trial)
    with pytest.raises(LowbitError, match=r"no model \(failed: It diverged"):
        store.artifact("demo", np.int64(0))


@pytest.mark.parametrize("n", [10, 30, 200])
def test_the_latency_interval_holds_the_true_median(n):
    draws = np.random.default_rng(0).lognormal(size=(400, n))
    found = [latency(samples) for samples in draws.tolist()]
    assert np.mean([f["latency_low_s"] <= 1 <= f["latency_high_s"] for f in found]) > 0.93
