import itertools
import random

from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.distributions import FloatDistribution, IntDistribution

import lowbit_bench as lb
from lowbit_bench.search import corners
from lowbit_bench.search.contenders import contenders
from lowbit_bench.search.space import Space, key
from lowbit_bench.store.goals import Constraint
from tests.search import helpers

seeded = settings(derandomize=True, deadline=None, max_examples=60)


@seeded
@given(st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=3, unique=True), max_size=3))
def test_a_finite_space_is_listed_exactly_once(lists):
    space = {f"p{i}": values for i, values in enumerate(lists)}
    space |= {"odd": IntDistribution(1, 5, step=2), "tenth": FloatDistribution(0.1, 0.3, step=0.1)}
    found = [key(s.params) for s in Space(helpers.sweep(space=space)).everything(random.Random(0))]
    expected = itertools.product(*lists, [1, 3, 5], [0.1, 0.2, 0.3])
    assert len(found) == len(set(found))
    assert set(found) == {key(dict(zip(space, values, strict=True))) for values in expected}


def test_a_setting_is_the_same_however_it_is_written():
    assert key({"a": 0, "b": 0.1 + 0.2}) == key({"b": 0.3, "a": 0.0}) != key({"a": 0, "b": 0.31})


def test_corners_pair_size_with_bit_widths():
    sweep = helpers.sweep(
        space={
            "shrink": [2, 1, 4],
            "w": [4, 1, 8],
            "a": IntDistribution(1, 8),
            "prune": [0.0, 0.5],
            "t": FloatDistribution(1, 4, log=True),
        },
        model=lambda p: lb.models.mlp(
            6, [16 // p["shrink"]], 2, weight_bits=p["w"], act_bits=p["a"]
        ),
    )
    found = corners.find(sweep)
    rows = [tuple(setting.params.values()) for setting in found.settings]
    assert rows == [(4, 1, 1, 0, 2), (4, 8, 8, 0, 2), (2, 8, 8, 0, 2)]
    assert tuple(found.largest.params.values()) == (1, 8, 8, 0, 2)
    assert found.most_weights == 6 * 16 + 16 * 2


def test_corners_follow_a_conditional_space():
    def space(trial):
        depth = trial.suggest_int("depth", 1, 2)
        for layer in range(depth):
            trial.suggest_categorical(f"width{layer}", [4, 8, 2])

    def model(p):
        return lb.models.mlp(6, [p[f"width{i}"] for i in range(p["depth"])], 2)

    found = corners.find(helpers.sweep(space=space, model=model))
    assert found.largest.params == {"depth": 2, "width0": 8, "width1": 8}
    assert found.settings[0].params == {"depth": 1, "width0": 2}


@seeded
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(1, 12)), max_size=8), st.integers(1, 14))
def test_contenders_match_brute_force(points, bound):
    rows = [{"accuracy": accuracy, "latency_s": time} for accuracy, time in points]
    objectives = {"accuracy": "maximize", "latency_s": "minimize"}
    found = contenders(rows, [0.25] * len(rows), objectives, [Constraint("latency_s", "<", bound)])

    def contends(accuracy, time):
        hope = time * 0.8
        safe = [(a, t) for a, t in points if t * 1.25 < bound]
        beaten = any(a >= accuracy and t <= hope and (a, t) != (accuracy, hope) for a, t in safe)
        return hope < bound and (time * 1.25 >= bound or not beaten)

    assert found == [i for i, point in enumerate(points) if contends(*point)]
