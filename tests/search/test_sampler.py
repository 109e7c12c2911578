"""The default sampler, on made-up figures whose front is known."""

import math

import moocore
import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from lowbit_bench.search.forecast import Forecast, features
from lowbit_bench.search.sampler import FrontSampler

SPACE = {
    "width": IntDistribution(8, 512, log=True),
    "bits": CategoricalDistribution([1, 2, 4, 8]),
    "lr": FloatDistribution(1e-4, 1e-1, log=True),
    "kind": CategoricalDistribution(["poor", "good", None]),
}


def figures(p):
    error = (
        0.5 * (p["width"] * p["bits"] ** 0.3) ** -0.5 * (1 + 0.3 * math.log10(p["lr"] / 0.01) ** 2)
    )
    return 1 - error * (1 if p["kind"] == "good" else 1.5), p["width"] * p["bits"]


def search(sampler, trials, space=SPACE, constraints=lambda p: {}):
    study = optuna.create_study(directions=["maximize", "minimize"], sampler=sampler)
    for _ in range(trials):
        trial = study.ask(space)
        for name, excess in constraints(trial.params).items():
            trial.set_constraint(name, excess)
        study.tell(trial, figures(trial.params))
    return study.trials


def ours(seed=0):
    return FrontSampler(["accuracy", "size_bytes"], seed)


def volume(trials):
    points = np.log([(1 - trial.values[0], trial.values[1]) for trial in trials])
    return moocore.hypervolume(points, ref=np.log([0.5, 8192]))


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_a_better_front_than_tpe_does_with_twice_the_trials(seed):
    tpe = optuna.samplers.TPESampler(seed=seed)
    assert volume(search(ours(seed), 20)) > volume(search(tpe, 40))


def test_it_learns_where_a_constraint_breaks_and_where_nothing_works():
    def constraints(p):
        return {"size": figures(p)[1] / 100 - 1, "feasible": float(p["lr"] > 0.02)}

    late = search(ours(), 30, constraints=constraints)[15:]
    assert (
        np.mean([max(trial.constraints.values()) <= 0 for trial in late]) >= 0.7
    )  # by chance, 0.25


@pytest.mark.parametrize("odd", [math.inf, -math.inf, 0.0, 1e30])
def test_odd_figures_do_not_stop_it(odd):
    study = optuna.create_study(directions=["maximize", "minimize"], sampler=ours())
    for number in range(10):
        trial = study.ask(SPACE)
        trial.set_constraint("size", odd if number % 3 else 1.0)
        study.tell(trial, [odd, odd] if number % 2 else [1.0, 5.0])
    assert len({trial.params["lr"] for trial in study.trials}) > 1


def test_a_seed_repeats_a_search_and_no_setting_comes_twice():
    space = SPACE | {
        "width": CategoricalDistribution([8, 64]),
        "lr": CategoricalDistribution([0.01]),
    }
    first, second = ([tuple(t.params.values()) for t in search(ours(), 24, space)] for _ in "12")
    assert first == second and len(set(first)) == 24


def test_features_put_lists_of_numbers_on_a_log_scale():
    rows = features([{"width": 64, "bits": 2, "lr": 0.1, "kind": None}], SPACE)
    assert rows[0] + 0.5 == pytest.approx([1 / 2, 1 / 3, 1, 0, 0, 1])


def test_a_forecast_follows_a_trend_past_the_settings_that_it_has_seen():
    x = np.random.default_rng(0).uniform(-0.5, 0, (12, 2))
    mean, deviation = Forecast()(x, 3 * x[:, 0], np.array([[0.5, 0], x[0]]))
    assert mean == pytest.approx([1.5, 3 * x[0, 0]], abs=0.3) and deviation[0] > deviation[1]


def test_it_knows_that_large_models_are_dear_before_it_has_trained_one():
    def widths(sizes):
        for seed in range(8):
            sampler = FrontSampler(["accuracy", "size_bytes"], seed, sizes)
            study = optuna.create_study(directions=["maximize", "minimize"], sampler=sampler)
            for bits in (1, 8):
                study.enqueue_trial(small | {"bits": bits})
                trial = study.ask(SPACE)
                trial.set_user_attr("macs", 64)
                study.tell(trial, figures(trial.params))
            yield study.ask(SPACE).params["width"]

    small = {"width": 8, "bits": 1, "lr": 0.01, "kind": "good"}
    sizes = [(small | {"width": width}, width**2) for width in (8, 512)]
    assert np.median(list(widths(sizes))) < 100 < np.median(list(widths([])))
