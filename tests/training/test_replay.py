"""Training steps as CUDA graphs. Without a GPU, the same cases check what replaying relies on."""

from types import MethodType

import pytest
import torch
from brevitas import nn as qnn
from torch import nn

import lowbit_bench as lb
from lowbit_bench.recipes import (
    DNAS,
    QAT,
    Contrastive,
    Job,
    TryAndLearn,
    loop,
    pick_device,
    replay,
    weights_bytes,
)
from lowbit_bench.recipes.losses import Supervised
from tests.training import cases
from tests.training.cases import CPU, digits, small_mlp, teacher_from

SHORT = {"epochs": 2, "batch_size": 50}


def resnet(bits=32):
    return lb.models.resnet(8, channels=1, width=0.5, weight_bits=bits, act_bits=bits)


def counting():
    """Stock Brevitas, which changes what it does after 30 steps."""
    return nn.Sequential(
        qnn.QuantConv2d(1, 8, 3, weight_bit_width=4),
        qnn.QuantReLU(bit_width=4, collect_stats_steps=30),
        nn.Flatten(),
        nn.Dropout(0.1),
        qnn.QuantLinear(8 * 36, 10, weight_bit_width=4),
    )


CASES = {
    "binary": (lambda: small_mlp(1), QAT(**SHORT)),
    "distilled and pruned": (lambda: resnet(2), QAT(temperature=2, prune=0.5, **SHORT)),
    "sparse": (lambda: resnet(4), QAT(sparsity=0.5, weight_decay=0.1, epochs=6, batch_size=50)),
    "counting": (counting, QAT(**SHORT)),
    "agents": (resnet, TryAndLearn(search_epochs=1, compare=False, **SHORT)),
    "dnas": (resnet, DNAS(candidates=[0, (1, 2), (32, 32)], search_epochs=1, warm_up=0, **SHORT)),
    "contrastive": (resnet, Contrastive(hidden=64, projection=16, **SHORT)),
}


@pytest.mark.parametrize("case", CASES)
def test_our_recipes_are_replayed_and_then_train_the_same_model(case, monkeypatch, tmp_path):
    build, recipe = CASES[case]
    data, allowed, steps = digits(augment=lb.data.Crop(1)), [], []
    start, step = loop.Loop.__init__, loop.Loop._step

    def started(self, *args, **options):
        start(self, *args, **options)
        allowed.append(options["steady"] and replay.is_known(self.model))

    def fit(cache):
        monkeypatch.setenv("LOWBIT_BENCH_CACHE", str(tmp_path / cache))
        torch.manual_seed(0)
        job = Job(data, pick_device(), 0, teacher_from(resnet().eval(), data))
        return weights_bytes(recipe.fit(build(), job).model)

    monkeypatch.setattr(loop.Loop, "__init__", started)
    monkeypatch.setattr(loop.Loop, "_step", lambda *args: steps.append(1) or step(*args))
    first, calls = fit("replayed"), len(steps)
    assert set(allowed) == {True}
    if torch.cuda.is_available():
        monkeypatch.setattr(loop, "is_known", lambda model: False)
        assert fit("called") == first
        assert len(steps) - calls > calls  # so the first fit did replay


def test_a_users_code_is_never_replayed():
    hooked, patched = small_mlp(), small_mlp()
    hooked.dense1.register_forward_hook(lambda layer, inputs, output: None)
    patched.dense1.forward = MethodType(lambda layer, x: x, patched.dense1)
    assert all(map(replay.is_known, [small_mlp(), cases.stock_brevitas()]))
    assert not any(map(replay.is_known, [hooked, patched, cases.branching()]))

    plain, own = Job(digits(), CPU, 0), Job(digits(augment=lambda x: x), CPU, 0)
    assert Supervised(plain, nn.CrossEntropyLoss()).steady
    assert not Supervised(plain, lambda scores, labels: scores.sum()).steady
    assert not Supervised(own, None).steady


def test_a_step_that_waits_for_a_value_still_trains():
    model = small_mlp()
    model.dense1_norm.momentum = None  # PyTorch then reads the count of batches
    trained = QAT(**SHORT).fit(model, Job(digits(), pick_device(), 0)).model
    assert cases.accuracy(trained) > 0.8
