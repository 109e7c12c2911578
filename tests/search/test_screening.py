"""Settings that are sure to break a constraint are not trained."""

import pytest
from optuna.distributions import IntDistribution

import lowbit_bench as lb
from lowbit_bench.errors import LowbitError
from lowbit_bench.search import driver, proposer, trial
from tests.search import helpers
from tests.search.helpers import Stopwatch, fits, trials


class Outlined(helpers.Untrained):
    def outline(self, model, job):
        return model.eval()


@pytest.fixture
def widths(run):
    """A model takes 8 us for each unit of width."""

    def widths(constraint, space=None, **changes):
        declared = {"space": {"width": space or [2, 4, 16, 64]}, "recipe": lambda p: Outlined()}
        records = trials(run(constraints=[constraint], baseline=False, **declared, **changes))
        return dict(zip(records["params_width"], records["state"], strict=True))

    return widths


def test_a_hopeless_setting_is_skipped_until_the_constraint_is_loosened(widths, capsys):
    assert widths("latency_s < 20us") == {2: "complete", 4: "infeasible"}  # 4 is too near to tell
    assert len(fits.items) == 2
    assert "Not trained (width=16): latency_s would be at least 64" in capsys.readouterr().err
    assert widths("latency_s < 200us") == dict.fromkeys([2, 4, 16], "complete")


def test_a_setting_that_the_user_names_is_trained_all_the_same(widths):
    assert widths("macs < 20", first=[{"width": 64}]) == {64: "infeasible", 2: "complete"}


def test_only_trained_settings_count_and_the_sampler_learns_from_the_rest(
    widths, capsys, monkeypatch
):
    monkeypatch.setattr(proposer, "HISTORY", 10)  # so that the study is rebuilt on the way
    found = widths("macs <= 160", IntDistribution(2, 400), trials=10)
    assert list(found.values()) == ["complete"] * 10
    assert capsys.readouterr().err.count("Not trained") < 60  # by chance, 200


def test_constraints_that_nothing_can_keep_end_in_an_error(widths, monkeypatch):
    monkeypatch.setattr(driver, "REFUSALS_IN_A_ROW", 5)
    with pytest.raises(LowbitError, match="None of the 5 settings"):
        widths("size_bytes < 2B", IntDistribution(2, 10_000))
    assert not fits.items


def test_a_target_that_fails_on_an_untrained_model_lets_it_pass(widths):
    class Puzzled(Stopwatch):
        on_workers = False

        def least_costs(self, untrained, x):
            raise RuntimeError

    assert len(widths("latency_s < 20us", targets=[Puzzled()])) == 4


@pytest.mark.parametrize(
    ("bits", "options"),
    [(1, {}), (1, {"sparsity": 0.5}), (2, {"prune": 0.75}), (4, {"fan_in": 3}), (8, {})],
)
def test_the_trained_model_is_just_above_its_least_size(bits, options):
    sweep = helpers.sweep(
        model=lambda p: lb.models.mlp(6, [128, 128], 2, weight_bits=bits, act_bits=bits),
        recipe=lambda p: lb.recipes.QAT(epochs=2, **options),
    )
    target, x = lb.targets.CPU(), sweep.data.val.x
    least = target.least_costs(trial.outline(sweep, {}), x)
    (timing,) = target.time(trial.train(sweep, {}, seed=1).artifact, x)
    assert least["size_bytes"] < timing.size_bytes < 1.25 * least["size_bytes"]
    assert least["ram_bytes"] < timing.columns["ram_bytes"]
