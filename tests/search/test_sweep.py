from dataclasses import replace

import numpy as np
import pytest
from torch import nn

import lowbit_bench as lb
from lowbit_bench.errors import LowbitError
from lowbit_bench.search.loading import load
from lowbit_bench.targets import resolve
from tests.search import helpers


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": np.zeros(3)}, "data: expected a set such as"),
        ({"space": {"width": []}}, "'width' has 0 choices"),
        ({"space": {"width": range(10**12)}}, "or a distribution"),
        ({"space": {"lr": (0.1, 1)}}, "a list or an Optuna distribution for 'lr'"),
        ({"space": {"shape": [[8, 8]]}}, "Sweep over names"),
        ({"space": {"lr": [float("nan")]}}, "finite 'lr'"),
        ({"model": nn.Linear(2, 2)}, "model: expected a function"),
        ({"recipe": lb.recipes.QAT()}, "recipe: expected a function"),
        ({"targets": ["gpu"]}, "Unknown target 'gpu'. Choose from: cpu"),
        ({"targets": []}, "at least one target"),
        ({"targets": [helpers.Stopwatch]}, "an instance"),
        ({"trials": 0}, "trials: expected a whole number from 1"),
        ({"trials": 2.5}, "trials: expected a whole number"),
        ({"name": "a\nb"}, "name: expected a line"),
        ({"objectives": ["test_accuracy"]}, "must not steer"),
        ({"constraints": ["test_accuracy > 0.9"]}, "must not steer"),
        ({"objectives": ["acuracy"]}, "Did you mean 'accuracy'"),
        ({"constraints": ["latency < 1"]}, "Did you mean 'latency_s'"),
        ({"constraints": ["fast"]}, "Cannot read the constraint"),
        ({"objectives": {"accuracy": "up"}}, '"minimize" or "maximize"'),
        ({"metrics": {"accuracy": max}}, "is taken"),
        ({"sampler": "tpe"}, "optuna.samplers"),
        ({"baseline": "float"}, "a trained module"),
    ],
)
def test_a_wrong_argument_is_named(change, message):
    with pytest.raises(LowbitError, match=message):
        helpers.sweep(**change)


def test_numpy_choices_and_repeats_become_plain():
    space = helpers.sweep(space={"width": np.array([2, 4, 2])}).space
    assert [(type(c), c) for c in space["width"].choices] == [(int, 2), (int, 4)]


def test_the_name_is_the_files_and_marks_a_stand_in():
    assert helpers.sweep(name=None).stored_name == "helpers"
    stand_in = replace(helpers.data(), name="mnist-5k", stand_in=True)
    assert helpers.sweep(data=stand_in).stored_name == "small-mnist-5k"


def test_targets_resolve_with_their_options():
    assert type(resolve("cpu")) is lb.targets.CPU
    portable = resolve("cpu:portable")
    assert resolve(portable.name, portable.options()).options() == {"kernels": "portable"}
    with pytest.raises(LowbitError) as error:
        resolve("shh://pi:hunter2@board")
    assert "hunter2" not in str(error.value)


GOOD = """\
import lowbit_bench as lb
from tests.search import helpers
sweep = lb.Sweep(
    data=helpers.data(), space={}, model=helpers.model, recipe=print,
    targets=["cpu"],
)
"""


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ny = x / 0\n", r"mine.py, line 2: ZeroDivisionError"),
        ("x = 1\nif x\n", r"mine.py, line 2: SyntaxError"),
        ("import sys\nsys.exit(0)\n", r"mine.py, line 2: SystemExit"),
        ("x = 1\n", r"defines no `sweep`. End it with"),
        ("sweep = 3\n", r"no lb.Sweep"),
        (GOOD.replace("cpu", "tpu"), r"mine.py, line 5: targets: Unknown target 'tpu'"),
        (GOOD.replace("targets", "target"), r"mine.py, line 3: TypeError.*'target'"),
    ],
)
def test_a_bad_file_is_told_with_its_line(project, source, message):
    (project / "mine.py").write_text(source)
    with pytest.raises(LowbitError, match=message):
        load("mine.py")


def test_a_file_keeps_its_name_and_source(project):
    (project / "mé sweep.py").write_text(GOOD, "utf-8-sig")
    sweep = load("mé sweep.py")
    assert (sweep.stored_name, sweep.origin.source) == ("mé sweep", GOOD)


def test_a_missing_file_lists_the_examples():
    with pytest.raises(LowbitError, match=r"no file nothing.py. The examples are: .*mnist_bnn"):
        load("nothing.py")
