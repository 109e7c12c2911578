"""The Optuna study that is rebuilt from the records."""

import optuna
import pytest
from optuna.trial import TrialState

import lowbit_bench as lb
from lowbit_bench.store import Store, study
from lowbit_bench.store.values import figures
from tests.stored import RUN, add, choices, info, measured, write_demo


def numbers(trials):
    return sorted(trial.user_attrs["trial"] for trial in trials)


def test_optunas_front_is_ours(db):
    rebuilt = lb.to_optuna("demo", write_demo(db))
    assert numbers(rebuilt.best_trials) == [1, 2, 3, 5, 6]
    assert rebuilt.trials[1].values == [0.973, 2.5e-6, 20_000]
    assert rebuilt.trials[-1].state == TrialState.FAIL


def test_old_trials_are_rebuilt_under_the_current_space(tmp_path):
    with Store(write_demo(tmp_path / "a.db")) as store:
        space = {"weight_bits": choices(1, 2, 3), "act_bits": choices(8, 2, 1)}
        store.start_run(info(space=space), RUN)
    rebuilt = lb.to_optuna("demo", tmp_path / "a.db")
    assert numbers(rebuilt.trials) == [1, 2, 5, 6]
    assert rebuilt.ask().suggest_categorical("weight_bits", [1, 2, 3]) in (1, 2, 3)


@pytest.mark.parametrize(
    ("state", "record", "expected", "feasible"),
    [
        ("complete", measured(latency_s=1e-6), TrialState.COMPLETE, True),
        ("infeasible", measured(latency_s=2e-6), TrialState.COMPLETE, False),  # on the bound
        ("infeasible", None, TrialState.COMPLETE, False),
        ("stopped", None, TrialState.PRUNED, False),
        ("failed", None, TrialState.FAIL, False),
    ],
)
def test_a_rebuilt_trial_equals_the_one_that_was_told(tmp_path, state, record, expected, feasible):
    sweep = info(constraints=["latency_s < 2us"])
    live = study.rebuild(sweep, [], optuna.samplers.RandomSampler(0))
    study.tell(live, live.ask(), sweep, state, figures(record) if record else {})
    with Store(tmp_path / "a.db") as store:
        add(store, store.start_run(sweep, RUN), {}, *filter(None, [record]), state=state)
    rebuilt = lb.to_optuna("demo", tmp_path / "a.db")
    (told,), (stored,) = live.trials, rebuilt.trials
    assert told.state == stored.state == expected
    assert (told.values, told.system_attrs) == (stored.values, stored.system_attrs)
    assert bool(rebuilt.best_trials) == feasible
