import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lowbit_bench as lb
from lowbit_bench.analysis import fronts, noise
from lowbit_bench.errors import LowbitError
from lowbit_bench.store import Store
from tests.stored import RUN, add, info, measured

values = st.sampled_from([0.0, -0.0, 1.0, 2.0, 3.0, math.nan, math.inf, -math.inf])
records = st.fixed_dictionaries(
    {
        **dict.fromkeys("abcd", values),
        "device": st.sampled_from(["x", "x", "x", None]),
        "estimated": st.sampled_from([False, False, False, True]),
        "state": st.sampled_from(["complete"] * 5 + ["infeasible"]),
    }
)
goals = st.dictionaries(
    st.sampled_from("abcd"), st.sampled_from(["maximize", "minimize"]), min_size=1
)


def brute_force(rows, objectives):
    def costs(row):
        return [row[name] * (1 if way == "minimize" else -1) for name, way in objectives.items()]

    def counts(row):
        return row["state"] == "complete" and not any(map(math.isnan, costs(row)))

    def beats(a, b):
        comparable = (a["device"], a["estimated"]) == (b["device"], b["estimated"])
        no_worse = all(x <= y for x, y in zip(costs(a), costs(b), strict=True))
        return comparable and counts(a) and no_worse and costs(a) != costs(b)

    return [i for i, row in enumerate(rows) if counts(row) and not any(beats(o, row) for o in rows)]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(records, min_size=1, max_size=25), goals, st.integers(1, 2))
def test_fronts_agree_with_brute_force(rows, objectives, copies):
    rows = rows * copies
    frame = pd.DataFrame(rows, index=[0] * len(rows)).assign(position=range(len(rows)))
    assert lb.pareto(frame, objectives)["position"].tolist() == brute_force(rows, objectives)


@pytest.mark.parametrize("dimensions", [2, 3, 4, 5])
def test_large_fronts_with_many_ties(dimensions):
    points = np.random.default_rng(0).integers(0, 6, (600, dimensions)).astype(float)
    points = points[points.sum(axis=1) >= 2 * dimensions]
    beaten = [((points <= p).all(axis=1) & (points < p).any(axis=1)).any() for p in points]
    assert np.array_equal(fronts.unbeaten(points), ~np.array(beaten))


def test_the_demo_front(demo):
    frame = lb.results(db=demo)
    assert lb.pareto(frame)["trial"].tolist() == [0, 0, 1, 2, 3, 5, 6]
    assert lb.pareto(frame[~frame["baseline"]], ["accuracy", "size_bytes"])["trial"].tolist() == [
        *(2, 3, 5, 6)
    ]
    assert lb.pareto(frame[:0]).empty
    with pytest.raises(LowbitError, match=r"no figure 'speed'.*latency_s"):
        lb.pareto(frame, ["speed"])


def test_each_sweep_has_its_objectives_and_each_kind_of_time_its_front(tmp_path):
    with Store(tmp_path / "a.db") as store:
        for name, objectives in {
            "a": {"accuracy": "maximize"},
            "b": {"latency_s": "minimize"},
        }.items():
            run = store.start_run(info(name, objectives=objectives), RUN)
            add(store, run, {}, measured(0.9, 2.0), sweep=name)
            add(store, run, {}, measured(0.8, 1.0), sweep=name)
            for other in ({"emulated": True}, {"estimated": True}, {"device": "b"}, {"batch": 2}):
                add(store, run, {}, measured(0.1, 9.0, **other), sweep=name)
        frame = store.results()
    front = lb.pareto(frame).groupby("sweep")["trial"].agg(list)
    assert front.to_dict() == {"a": [0, 2, 3, 4, 5], "b": [1, 2, 3, 4, 5]}
    assert [g.is_real for g in fronts.groups(frame)[:5]] == [True, True, True, False, False]


def test_the_accuracy_interval_is_wilsons():
    from scipy.stats import binomtest

    rows = pd.DataFrame({"accuracy": [0.97], "val_samples": [500]})
    expected = binomtest(485, 500).proportion_ci(method="wilson")
    assert np.ravel(noise.interval(rows, "accuracy")) == pytest.approx(expected, abs=1e-5)
