import os
from dataclasses import dataclass

import numpy as np
import optuna
import pytest
import scipy.stats
import torch
from optuna.distributions import FloatDistribution
from torch import nn

import lowbit_bench as lb
from lowbit_bench.errors import Infeasible, LowbitError
from lowbit_bench.recipes import Recipe, Trained
from lowbit_bench.search import proposer
from lowbit_bench.search.progress import Progress
from lowbit_bench.search.trial import seed_for, train
from lowbit_bench.store import Reader, Store
from tests.search import helpers
from tests.search.helpers import Stopwatch, Untrained, fits, trials


def settings(records):
    return sorted(zip(*trials(records)[["params_width", "params_spare"]].to_numpy().T, strict=True))


def test_a_real_sweep_is_measured_and_can_be_trained_again(run):
    declared = {
        "space": {"bits": [1, 4]},
        "model": lambda p: lb.models.mlp(6, [16], 2, weight_bits=p["bits"], act_bits=p["bits"]),
        "recipe": lambda p: lb.recipes.QAT(epochs=4, lr=0.03, temperature=2),
        "targets": ["cpu"],
    }
    records = run(**declared)
    assert set(records[records["baseline"]]["target"]) == {"cpu", "onnxruntime"}
    assert list(trials(records)["params_bits"]) == [1, 4]
    assert (records["state"] == "complete").all() and records["accuracy"].max() > 0.9
    assert (records["agreement"] == 1).all() and not lb.pareto(records)["provisional"].any()

    data = helpers.data()
    for row in trials(records).itertuples():
        predicted = lb.load("small", row.trial, db=run.db).scores(data.test.x).argmax(1)
        assert row.test_accuracy == np.mean(predicted == data.test.y)
    with Reader(run.db) as reader:
        baseline = reader.trial("small", 0)
        again = train(helpers.sweep(**declared), baseline.params, baseline.seed, baseline=True)
        assert again.weights == reader.file("small", 0, "weights")
        assert len(reader.curve("small", 1)) == 4


def test_a_resume_trains_nothing_twice_and_a_finite_space_ends(run):
    run(trials=3)
    assert len(trials(run(trials=3))) == 3 and len(fits.items) == 1 + 3
    records = run(trials=100)
    assert settings(records) == [(width, spare) for width in (2, 4, 8, 16) for spare in (0, 1)]
    assert len(fits.items) == 1 + 8 and records["baseline"].sum() == 1


def test_progress_counts_to_the_end_of_a_finite_space(run):
    seen = []

    class Counting(Progress):
        def count(self, done, total, running, left_s):
            seen.append((done, total, left_s))

    lb.run(helpers.sweep(trials=10**5), db=run.db, workers=0, progress=Counting())
    assert {total for _, total, _ in seen} == {8}
    assert {left_s for done, _, left_s in seen if done == 8} == {0}


def test_new_choices_targets_and_metrics_extend_a_sweep(run):
    run(space={"width": [2, 4]})
    second = Stopwatch()
    second.name = "second"
    records = run(
        space={"width": [4, 6, 8]},
        targets=[Stopwatch(), second],
        metrics={"positives": lambda scores, labels: labels.sum()},
    )
    assert sorted(trials(records)["params_width"]) == [2, 4, 6, 8] and len(fits.items) == 1 + 4
    assert records.groupby("target").size().to_dict() == {"second": 5, "stopwatch": 5}
    assert (records["positives"] == helpers.data().val.y.sum()).all()
    assert (records["test_positives"] == helpers.data().test.y.sum()).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": helpers.data(seed=1)}, "The data has changed"),
        ({"model": lambda p: nn.Linear(6, 2)}, "The model has changed"),
        ({"recipe": lambda p: Untrained(distils=True)}, "The recipe has changed"),
        ({"baseline": {"width": 3}}, "The baseline has changed"),
        ({"metrics": {"mine": lambda scores, labels: 2}}, "The metric mine has changed"),
        ({"targets": [Stopwatch(gain=2)]}, "options of stopwatch have changed"),
    ],
)
def test_other_changes_are_refused_and_lose_nothing(run, change, message):
    metrics = {"metrics": {"mine": lambda scores, labels: 1}}
    before = run(trials=1, **metrics)
    with pytest.raises(LowbitError, match=f"{message}.*--name"):
        run(**metrics | change)
    assert lb.results("small", db=run.db).equals(before)


def test_a_conditional_space_resumes_with_new_choices(run):
    def space(widths):
        def draw(trial):
            if trial.suggest_categorical("wide", [False, True]):
                return {"width": 2 * trial.suggest_categorical("half", widths)}
            return {"width": 1}

        return draw

    assert len(trials(run(space=space([2, 3]), trials=9))) == 3
    assert sorted(trials(run(space=space([3, 5]), trials=9))["params_width"]) == [1, 4, 6, 10]


@pytest.mark.parametrize(
    "sampler",
    [
        lambda: optuna.samplers.GridSampler({"width": [2, 4, 8, 16], "spare": [0, 1]}, seed=0),
        lambda: optuna.samplers.NSGAIISampler(population_size=2, seed=0),
    ],
)
def test_any_sampler_covers_the_space(run, sampler):
    run(sampler=sampler(), trials=3)
    assert len(set(settings(run(sampler=sampler(), trials=20)))) == 8


def test_given_settings_come_first(run):
    records = run(first=[{"width": 8, "spare": 1}], trials=1)
    assert trials(records)[["params_width", "params_spare"]].to_numpy().tolist() == [[8, 1]]
    with pytest.raises(LowbitError, match="width=5 is not in the space"):
        run(first=[{"width": 5}])


def test_the_sampler_sees_a_bounded_history(run, monkeypatch):
    monkeypatch.setattr(proposer, "HISTORY", 6)
    sizes = []

    class Counting(optuna.samplers.TPESampler):
        def before_trial(self, study, trial):
            sizes.append(len(study.trials))

    space = {"width": [2, 4], "x": FloatDistribution(0, 1)}
    records = run(space=space, sampler=Counting(seed=0, n_startup_trials=2), trials=30)
    assert len(trials(records)) == 30 and max(sizes) <= 2 * 6 + 3


def test_the_teacher_is_the_baseline_and_is_trained_once(run):
    for total in (2, 4):
        run(recipe=lambda p: Untrained(distils=True), trials=total)
    baseline, *students = fits.items
    assert baseline.teacher is None and len(students) == 4
    stored = lb.load("small", 0, db=run.db).scores(helpers.data().train.x)
    for job in students:
        np.testing.assert_allclose(job.teacher.train_scores, stored, atol=1e-4)


def test_a_trained_baseline_is_taken_as_it_is(run):
    perfect = nn.Linear(6, 2)
    data = helpers.data()
    with torch.no_grad():
        perfect.weight.zero_()[1, 0] = 1
        perfect.bias.copy_(torch.tensor([(100.5 - data.mean[0]) / data.std[0], 0]))
    records = run(baseline=perfect, trials=1)
    assert records[records["baseline"]]["accuracy"].tolist() == [1] and len(fits.items) == 1


def test_trials_that_raise_or_diverge_are_recorded_and_the_sweep_goes_on(run):
    errors = {4: KeyError("oops"), 8: Infeasible("It diverged.")}
    records = run(
        space={"width": [2, 4, 8, 16]}, recipe=lambda p: Untrained(error=errors.get(p["width"]))
    )
    by_width = trials(records).set_index("params_width")
    assert by_width["state"].to_dict() == {
        2: "complete",
        4: "failed",
        8: "infeasible",
        16: "complete",
    }
    assert (
        by_width["reason"][4].startswith("helpers.py, line ")
        and "KeyError" in by_width["reason"][4]
    )
    assert by_width["reason"][8] == "It diverged."


def test_failures_alike_stop_the_sweep_and_run_again_once_mended(run, monkeypatch):
    def recipe(p):
        return Untrained(error=OSError("no licence") if os.environ.get("BROKEN") else None)

    monkeypatch.setenv("BROKEN", "1")
    with pytest.raises(
        LowbitError, match=r"(?s)first 3 trials failed alike.*no licence.*Traceback"
    ):
        run(recipe=recipe, trials=6)
    monkeypatch.delenv("BROKEN")
    assert trials(run(recipe=recipe, trials=6))["state"].tolist() == ["complete"] * 6


def test_a_sweep_that_never_trained_a_model_may_change(run):
    with pytest.raises(LowbitError, match="failed alike"):
        run(recipe=lambda p: Untrained(error=ValueError()), baseline=False)
    assert trials(run())["state"].tolist() == ["complete"] * 4


def test_a_broken_model_is_shown_before_anything_is_stored(run):
    with pytest.raises(LowbitError, match=r"test_run.py, line \d+: KeyError: 'depth'"):
        run(model=lambda p: p["depth"])
    assert not run.db.exists()


def test_an_op_that_cannot_be_lowered_is_named_and_onnxruntime_runs_it(run):
    def model(p):
        return nn.Sequential(nn.Linear(6, 4), nn.GELU(), nn.Linear(4, 2))

    with pytest.raises(LowbitError, match=r"(?i)gelu.*--target onnxruntime"):
        run(model=model, targets=["cpu"])
    assert not fits.items
    records = run(model=model, targets=["onnxruntime"], trials=1)
    assert (records["state"] == "complete").all() and (records["agreement"] == 1).all()


def test_constraints_judge_trials_again_when_they_change(run):
    def states(constraint):
        records = trials(run(space={"width": [2, 4, 16]}, constraints=[constraint]))
        return dict(zip(records["params_width"], records["state"], strict=True))

    assert states("latency_s < 20us") == {2: "complete", 4: "infeasible", 16: "infeasible"}
    assert states("latency_s < 40us") == {2: "complete", 4: "complete", 16: "infeasible"}


def test_an_objective_that_no_record_has_stops_the_sweep(run):
    with pytest.raises(LowbitError, match="no column 'watts'"):
        run(objectives=["accuracy", "watts"])


def test_a_timeout_starts_nothing_more(run):
    assert not len(lb.run(helpers.sweep(), db=run.db, workers=0, timeout=0))


def test_a_second_driver_is_told(run):
    with Store(run.db) as store, store.lock("small"), pytest.raises(LowbitError, match="small"):
        run()
    assert not fits.items


def test_a_ray_job_refuses_a_database_that_would_vanish(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    db = tmp_path / "runtime_resources" / "working_dir_files" / "_ray_pkg_1" / "sweeps.db"
    with pytest.raises(LowbitError, match="Ray deletes"):
        lb.run(helpers.sweep(), db=db)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU here")
def test_asking_for_a_missing_gpu_fails_at_once(run):
    with pytest.raises(LowbitError, match="asks for a GPU"):
        lb.run(helpers.sweep(), db=run.db, gpus_per_trial=0.5)


def test_a_parameter_can_be_an_objective(run):
    records = run(objectives={"size_bytes": "minimize", "params_spare": "maximize"}, trials=8)
    front = lb.pareto(records[~records["baseline"]])
    assert settings(front) == [(2, 1)] and not front["provisional"].any()


@dataclass(frozen=True)
class Lucky(Recipe):
    """Splits at the true 100, plus an error. One setting has a large one but for its first seed."""

    steady: bool

    def for_baseline(self):
        return self

    def fit(self, model, job):
        first = job.seed == seed_for(helpers.sweep(), {"steady": self.steady})
        error = 20 + job.seed % 3 if self.steady else 0 if first else 80
        model.weight.data, model.bias.data = torch.zeros(2, 6), torch.zeros(2)
        model.weight.data[1, 0], model.bias.data[1] = 255, -100.5 - error
        return Trained(model.eval())


def test_repeats_keep_a_lucky_seed_from_winning(run):
    declared = {"space": {"steady": [True, False]}, "recipe": lambda p: Lucky(p["steady"])}
    declared |= {"model": lambda p: nn.Linear(6, 2), "objectives": ["accuracy"], "baseline": False}
    run(**declared)
    assert not lb.best("small", db=run.db)["params_steady"]
    for _ in ("repeats", "resumes"):
        records = run(repeats=3, **declared)
        assert len(records) == records["seed"].nunique() == 6
        assert records["variant"].tolist()[2:] == ["repeat"] * 4
    assert lb.best("small", db=run.db)["params_steady"]
    with Reader(run.db) as reader:
        assert [trial.is_repeat for trial in reader.trials("small")] == [False] * 2 + [True] * 4
    lucky = records[~records["params_steady"].astype(bool)]
    interval = scipy.stats.ttest_1samp(lucky["accuracy"], 0).confidence_interval()
    assert set(lucky["seeds"]) == {3}
    assert lucky["mean_accuracy"].tolist() == pytest.approx([lucky["accuracy"].mean()] * 3)
    assert lucky["mean_low_accuracy"].tolist() == pytest.approx([max(0, interval.low)] * 3)
