import threading
from dataclasses import replace

import pytest
from sklearn.metrics import balanced_accuracy_score

import lowbit_bench as lb
from lowbit_bench import search
from lowbit_bench.errors import Infeasible, LowbitError, TargetUnavailable
from lowbit_bench.search import measurer
from lowbit_bench.search.ledger import Ledger
from lowbit_bench.store import Store
from tests.search import helpers
from tests.search.helpers import Stopwatch, fits, trials

WIDTHS = {"space": {"width": [2, 4, 8, 16]}, "baseline": False}
FASTEST = {"objectives": ["latency_s"]}


def slowed(timings, factor):
    return [replace(t, samples_s=[s * factor for s in t.samples_s]) for t in timings]


class Board(Stopwatch):
    name, on_workers = "board", False
    away = staticmethod(lambda: False)

    def scores(self, artifact, x):
        if self.away():
            raise TargetUnavailable("The board is off.")
        return super().scores(artifact, x)


def test_balanced_accuracy_and_a_recipes_columns_are_in_the_record(run):
    class Noting(helpers.Untrained):
        def fit(self, model, job):
            return replace(super().fit(model, job), notes={"columns": {"removed": 0.5}})

    records = run(
        recipe=lambda p: Noting(), constraints=["removed > 0.6"], trials=1, baseline=False
    )
    val = helpers.data().val
    expected = balanced_accuracy_score(
        val.y, lb.load("small", 0, db=run.db).scores(val.x).argmax(1)
    )
    assert records["balanced_accuracy"][0] == pytest.approx(expected)
    assert (records["removed"][0], records["state"][0]) == (0.5, "infeasible")


def test_the_front_and_what_is_within_noise_of_it_are_timed_again(run):
    target = Stopwatch()
    records = run(space={"width": [9, 10, 20]}, baseline=False, targets=[target], **FASTEST)
    assert records.set_index("params_width")["provisional"].to_dict() == {
        9: False,
        10: False,
        20: True,
    }
    run(space={"width": [9, 10, 20]}, baseline=False, targets=[target], **FASTEST)
    assert target.quiet_batches == [2]


def test_timing_goes_on_until_the_front_is_final(run):
    class Flattering(Stopwatch):
        def time(self, artifact, x):
            (timing,) = timings = super().time(artifact, x)
            return slowed(timings, 0.01 if timing.size_bytes == 8 * 16 else 1)

    front = lb.pareto(run(targets=[Flattering()], **WIDTHS, **FASTEST))
    assert front[["params_width", "provisional"]].to_numpy().tolist() == [[2, False]]


def test_the_final_time_decides_a_constraint(run):
    class Busy(Stopwatch):
        def time(self, artifact, x):
            return slowed(super().time(artifact, x), 1.2)

    records = run(targets=[Busy()], constraints=["latency_s < 35us"], **WIDTHS)
    assert set(records[records["state"] == "complete"]["params_width"]) == {2, 4}


def test_equal_shapes_steer_by_one_time_and_end_with_one(run):
    class Drifting(Stopwatch):
        calls = 0

        def shape_key(self, artifact):
            return "same"

        def time(self, artifact, x):
            self.calls += 1
            return slowed(super().time(artifact, x), self.calls)

        def time_quietly(self, artifacts, x):
            return super().time_quietly(artifacts, x) if self.settles else [[]] * len(artifacts)

    target = Drifting()
    twins = {"space": {"width": [4], "spare": [0, 1, 2]}, "baseline": False, "targets": [target]}
    target.settles = False
    assert run(**twins)["latency_s"].nunique() == 3
    with Store(run.db) as store:
        ledger = Ledger(store, store.sweep("small"))
    steering = [ledger.as_steering(t).measurements[0].timing.samples_s for t in ledger.settings]
    assert steering == [[pytest.approx(32e-6)]] * 3
    target.settles = True
    assert run(**twins)["latency_s"].nunique() == 1 and target.quiet_batches == [1]


def test_times_from_another_device_neither_steer_nor_share_a_front(run):
    run(trials=2, **WIDTHS, **FASTEST)
    elsewhere = Stopwatch()
    elsewhere.device = "shelf"
    records = run(targets=[elsewhere], **WIDTHS, **FASTEST)
    assert sorted(lb.pareto(records)["device"]) == ["desk", "shelf"]
    with Store(run.db) as store:
        ledger = Ledger(store, store.sweep("small"))
    seen = [m.timing.device for t in ledger.settings for m in ledger.as_steering(t).measurements]
    assert seen == ["shelf", "shelf"]
    records = search.measure("small", [elsewhere], db=run.db)
    assert records.groupby("device").size().to_dict() == {"desk": 2, "shelf": 4}


def test_a_target_may_depend_on_the_setting(run):
    declared = {"space": {"width": [2], "gain": [1, 3]}, "baseline": False}
    records = run(targets=[lambda p: Stopwatch(gain=p["gain"])], **declared)
    assert records["latency_s"].tolist() == pytest.approx(records["params_gain"] * 16e-6)
    with pytest.raises(LowbitError, match="options of stopwatch have changed"):
        run(targets=[lambda p: Stopwatch(gain=p["gain"] + 1)], **declared)


def test_an_artifact_that_disagrees_with_pytorch_is_marked_and_shown(run, capsys):
    class Faulty(Stopwatch):
        def scores(self, artifact, x):
            scores = super().scores(artifact, x)
            scores[0] *= -1
            return scores

    records = run(targets=[Faulty()], trials=1, baseline=False)
    assert records["disagrees"].all()
    assert records["agreement"][0] == 1 - 1 / len(helpers.data().val)
    assert "agrees with its PyTorch model on only" in capsys.readouterr().err


def test_only_the_first_target_decides_a_trials_state(run):
    class Small(Stopwatch):
        name = "small"

        def time(self, artifact, x):
            (timing,) = timings = super().time(artifact, x)
            if timing.size_bytes > 100:
                raise Infeasible("Too large.")
            return timings

    for targets, expected in [([Stopwatch(), Small()], 2), ([Small(), Stopwatch()], 0)]:
        largest = run(targets=targets, **WIDTHS).query("params_width == 16").set_index("target")
        assert largest["reason"]["small"] == "Too large."
        assert (largest["state"]["stopwatch"] == "complete") == bool(expected)


def test_training_goes_on_while_a_board_is_away(run):
    board = Board()
    board.away = lambda: len(fits.items) < 4
    records = run(targets=[board], **WIDTHS)
    assert records["target"].tolist() == ["board"] * 4 and len(fits.items) == 4


def test_a_board_that_stays_away_loses_no_model(run, monkeypatch):
    monkeypatch.setattr(measurer, "PATIENCE_S", 0.1)
    board = Board()
    board.away = lambda: True
    with pytest.raises(TargetUnavailable, match="4 of the models still to measure"):
        run(targets=[board], **WIDTHS)
    records = run(targets=[Board()], **WIDTHS)
    assert records["latency_s"].notna().sum() == 4 and len(fits.items) == 4
    assert (records["agreement"] == 1).all()


def test_a_pool_of_boards_is_called_at_once_and_closed(run):
    together, closed = threading.Barrier(2, timeout=30), []
    pool = Board()
    pool.concurrency, pool.close = 2, lambda: closed.append(True)
    pool.away = lambda: together.wait() < 0
    assert (run(targets=[pool], **WIDTHS)["state"] == "complete").all() and closed == [True]


def test_measure_needs_no_file_and_trains_nothing(run):
    before = run(**FASTEST)
    fits.items.clear()
    front = search.measure("small", ["onnxruntime"], db=run.db, front=True)
    assert (front["target"] == "onnxruntime").sum() == 1 + len(lb.pareto(trials(before)))
    after = search.measure("small", ["onnxruntime"], db=run.db)
    accuracy = after.pivot(index="trial", columns="target", values="accuracy")
    assert len(accuracy) == 5 and accuracy["onnxruntime"].equals(accuracy["stopwatch"])
    assert not fits.items


def test_measure_checks_the_file_that_it_is_given(run):
    metrics = {"ones": lambda scores, labels: labels.sum()}
    run(trials=1, metrics=metrics)
    other = helpers.sweep(data=helpers.data(seed=1))
    with pytest.raises(LowbitError, match="The data has changed"):
        search.measure("small", [Board()], db=run.db, file=other)
    records = search.measure("small", [Board()], db=run.db, file=helpers.sweep(metrics=metrics))
    assert len(records) == 4 and records["ones"].notna().all()
