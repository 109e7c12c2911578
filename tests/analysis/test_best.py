import pytest

import lowbit_bench as lb
from lowbit_bench import units
from lowbit_bench.analysis.choice import NothingFits
from lowbit_bench.errors import LowbitError
from lowbit_bench.store import Store
from tests.stored import RUN, add, info, measured


@pytest.mark.parametrize(
    ("column", "typed", "value"),
    [
        *(("latency_s", typed, 50e-6) for typed in ("50us", "0.05 ms", "50µs", "50 μs", 5e-5)),
        *(("size_bytes", typed, 20_000) for typed in ("20kB", "20 KB", "0.02MB", "20k", 20_000)),
        ("size_bytes", "20 KiB", 20_480),
        *(("accuracy", typed, 0.973) for typed in ("97.3%", " 97.3 % ", ".973", 0.973)),
    ],
)
def test_units_as_people_type_them(column, typed, value):
    assert units.parse(column, typed) == value


@pytest.mark.parametrize(
    ("column", "typed"),
    [
        *(("latency_s", typed) for typed in ("", "fast", "20kB", "-1ms", "nan", "0,05 ms")),
        *(("size_bytes", typed) for typed in ("50us", "20,000", "20 kbit")),
        *(("accuracy", typed) for typed in ("97", "101%")),
    ],
)
def test_unclear_quantities_are_refused(column, typed):
    with pytest.raises(LowbitError):
        units.parse(column, typed)


def test_units_as_people_read_them():
    assert [units.seconds(s) for s in (2.54e-7, 0.0009996, 75)] == ["254 ns", "1 ms", "75 s"]
    assert [units.size(n) for n in (0, 999, 19_960, 3.3e9)] == ["0 B", "999 B", "20 kB", "3.3 GB"]


@pytest.mark.parametrize(
    ("budget", "trial", "by"),
    [
        ({}, 3, "accuracy"),
        ({"max_size": "20kB"}, 2, "accuracy"),
        ({"max_size": "20kB", "max_latency": "1.7us"}, 5, "accuracy"),
        ({"min_accuracy": "97%"}, 6, "latency_s"),
        ({"min_accuracy": "97.3%"}, 2, "latency_s"),
        ({"min_accuracy": "92%", "max_latency": "1ms"}, 5, "size_bytes"),
        ({"by": "latency_s"}, 1, "latency_s"),
        ({"min_accuracy": "98.3%"}, 0, "latency_s"),  # only the float model is so accurate
    ],
)
def test_the_budget_picks(demo, budget, trial, by):
    chosen = lb.best("demo", db=demo, **budget)
    assert (chosen.trial, chosen.by) == (trial, by)


def test_it_is_stated_against_the_baseline_at_its_fastest(demo):
    chosen = lb.best("demo", max_size="20kB", db=demo)
    assert chosen.against_baseline == "31x smaller, 40x faster, 1.2 points lower"
    assert "97.10%" in str(chosen)  # the test accuracy


def test_a_runner_up_within_noise_is_named(demo):
    close = lb.best("demo", max_size="20kB", db=demo)
    assert close.within_noise
    assert "trial 6, is within noise" in str(close)
    assert not lb.best("demo", max_size="10kB", db=demo).within_noise  # 95% against 93%
    assert not lb.best("demo", min_accuracy="97%", db=demo).within_noise


def test_the_nearest_misses(demo):
    with pytest.raises(NothingFits, match="Trial 6: size is 19 kB, 1 kB over") as caught:
        lb.best("demo", max_size="18kB", min_accuracy="97%", db=demo)
    assert caught.value.nearest["trial"].tolist() == [6, 2, 5]


def test_neither_test_figures_nor_unreal_times_nor_infeasible_models_win(tmp_path):
    db = tmp_path / "a.db"
    with Store(db) as store:
        run = store.start_run(info(targets=["qemu:armv7", "cpu"]), RUN)
        add(store, run, {}, measured(0.90, test=0.99))
        add(store, run, {}, measured(0.91, test=0.50))
        add(store, run, {}, measured(0.99), state="infeasible")
        add(store, run, {}, measured(0.99, estimated=True))
        add(store, run, {}, measured(0.99, target="qemu:armv7", emulated=True))
    assert lb.best("demo", db=db).trial == 1
    assert "Marked emulated" in str(lb.best("demo", target="qemu:armv7", db=db))
    with pytest.raises(LowbitError, match="test figures are only reported"):
        lb.best("demo", by="test_accuracy", db=db)
    with pytest.raises(LowbitError, match="It was on: cpu on Test CPU"):
        lb.best("demo", target="cuda", db=db)
