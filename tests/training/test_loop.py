import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import lowbit_bench as lb
from lowbit_bench.data import Split
from lowbit_bench.errors import Infeasible, LowbitError
from lowbit_bench.recipes import QAT, Teacher, batches, loop, weights_bytes
from lowbit_bench.recipes.losses import distillation_loss
from tests.training import cases
from tests.training.cases import CPU, accuracy, digits, fit, small_mlp, val_scores


def test_a_seed_repeats_a_run():
    data = digits(augment=lb.data.Crop(1))
    runs = [weights_bytes(fit(small_mlp(), data, seed=s, prune=0.5)) for s in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


def test_the_curve_ends_at_the_returned_model():
    curve = []
    model = fit(small_mlp(), epochs=3, report=curve.append)
    assert [point.epoch for point in curve] == [1, 2, 3]
    assert curve[-1].loss < curve[0].loss
    assert curve[-1].accuracy == accuracy(model)
    assert np.sum(curve[-1].confusion, 1).tolist() == np.bincount(digits().val.y).tolist()
    assert not any(module.training for module in model.modules())


def test_every_epoch_trains_in_training_mode():
    model, modes = small_mlp(), set()

    def loss(scores, labels):
        modes.update(module.training for module in model.modules())
        return nn.functional.cross_entropy(scores, labels)

    fit(model, epochs=3, prune=0.5, loss=loss)
    assert modes == {True}


def test_the_test_split_is_never_read():
    assert accuracy(fit(small_mlp(), replace(digits(), test=None), prune=0.5)) > 0.8


def test_mapped_and_resident_splits_train_alike(tmp_path, monkeypatch):
    data = digits()
    np.save(tmp_path / "x.npy", data.train.x)
    mapped = replace(data, train=Split(np.load(tmp_path / "x.npy", mmap_mode="r"), data.train.y))
    streamed = weights_bytes(fit(small_mlp(), mapped))
    monkeypatch.setattr(batches, "_fits", lambda x, device: True)  # the path that a GPU takes
    assert weights_bytes(fit(small_mlp(), mapped)) == streamed == weights_bytes(fit(small_mlp()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_each_precision_learns(dtype, monkeypatch):
    monkeypatch.setattr(loop, "training_dtype", lambda model, example: dtype)
    model = fit(small_mlp(), epochs=4)
    assert accuracy(model) > 0.9
    assert val_scores(model).dtype == np.float32


@pytest.mark.parametrize("rows", [2, 3, 17, 65])
def test_no_batch_holds_a_single_sample(rows):
    data = digits()
    feed = batches.Feed(data, Split(data.train.x[:rows], data.train.y[:rows]), CPU)
    for size in (2, 16, 64):
        epoch = [batch.rows for batch in feed.shuffled(size)]
        assert min(map(len, epoch)) > 1
        assert sorted(torch.cat(epoch).tolist()) == list(range(rows))


def test_the_distillation_loss_has_the_value_worked_out_by_hand():
    student, teacher = torch.zeros(1, 2), torch.tensor([[2 * math.log(3), 0.0]])
    expected = 4 * (0.75 * math.log(1.5) + 0.25 * math.log(0.5))
    assert distillation_loss(student, teacher, 2.0).item() == pytest.approx(expected)


@pytest.mark.parametrize("augment", [None, lambda x: x])
def test_a_student_learns_from_the_teacher_alone(augment):
    teacher = cases.teacher_from(fit(small_mlp(32), epochs=4))
    # Stored scores serve without augmentation, and the model itself with it.
    teacher = Teacher(teacher.model, None) if augment else Teacher(None, teacher.train_scores)
    data = digits()
    unlabelled = replace(data, train=Split(data.train.x, data.train.y * 0), augment=augment)
    student = fit(small_mlp(), unlabelled, teacher=teacher, temperature=2, distill=1, epochs=4)
    assert accuracy(student) > 0.9


def test_a_users_loss_steers_the_training():
    only_threes = nn.CrossEntropyLoss(weight=torch.eye(10)[3] + 1e-6)
    assert (val_scores(fit(small_mlp(), loss=only_threes)).argmax(1) == 3).mean() > 0.5


def test_divergence_and_lack_of_memory_are_outcomes():
    with pytest.raises(Infeasible, match="diverged in epoch 1"):
        fit(small_mlp(), loss=lambda scores, labels: scores.log().sum(), prune=0.5, fan_in=9)
    with pytest.raises(Infeasible, match="Out of memory"):
        fit(small_mlp(), loss=lambda scores, labels: torch.empty(2**58))


def test_a_wrong_number_of_classes_is_named():
    with pytest.raises(LowbitError, match=r"\(7,\).*10 classes"):
        fit(lb.models.mlp(64, [], 7))


@pytest.mark.parametrize(
    "option",
    [
        {"epochs": 0},
        {"epochs": None},
        {"epochs": {"dense1": 2}},
        {"lr": math.nan},
        {"prune": 50},
        {"sparsity": 1},
        {"temperature": 0},
        {"fan_in": {"dense1": 0.5}},
        {"batch_size": 1},
        {"loss": "hinge"},
    ],
)
def test_bad_options_are_refused_at_once(option):
    with pytest.raises(LowbitError, match=next(iter(option))):
        QAT(**option)


def test_the_baseline_keeps_the_budget_and_drops_the_compression():
    recipe = QAT(epochs=3, prune=0.5, sparsity=0.5, fan_in=4, accumulator_bits=6, temperature=2)
    assert recipe.needs_teacher
    assert recipe.for_baseline() == QAT(epochs=3)
