"""Training steps as CUDA graphs. Without a GPU, the same cases check what capturing relies on."""

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import lowbit_bench as lb
from lowbit_bench.recipes import DNAS, QAT, Job, TryAndLearn, loop, pick_device, weights_bytes
from lowbit_bench.recipes.losses import Supervised
from lowbit_bench.recipes.replay import is_steady
from tests.training import cases
from tests.training.cases import CPU, digits, small_mlp, teacher_from

SHORT = {"epochs": 2, "batch_size": 50}
FLOAT = {"weight_bits": 32, "act_bits": 32}
PAIRS = [0, (1, 2), (4, 4), (32, 32)]
CASES = {
    "binary": ({"weight_bits": 1, "act_bits": 1}, QAT(**SHORT)),
    "distilled and pruned": (
        {"weight_bits": 2, "act_bits": 3},
        QAT(temperature=2, prune=0.5, **SHORT),
    ),
    "sparse": ({"weight_bits": 4, "act_bits": 4}, QAT(sparsity=0.5, epochs=6, batch_size=50)),
    "agents": (FLOAT, TryAndLearn(search_epochs=1, compare=False, **SHORT)),
    "dnas": (FLOAT, DNAS(candidates=PAIRS, search_epochs=1, warm_up=0, **SHORT)),
}


def network(bits):
    torch.manual_seed(0)
    return lb.models.resnet(8, channels=1, width=0.5, **bits)


class ReadsBack(TorchDispatchMode):
    seen = False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen |= func in (
            torch.ops.aten._local_scalar_dense.default,
            torch.ops.aten.nonzero.default,
        )
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("case", CASES)
def test_our_recipes_can_be_replayed_and_then_train_the_same_model(case, monkeypatch):
    bits, recipe = CASES[case]
    data, steps, step = digits(augment=lb.data.Crop(1)), [], loop.Loop._step

    def checked(self, batch):
        steps.append(self.objective.is_steady and is_steady(self.model))
        if len(steps) % 20 == 0 and not batch.x.is_cuda:
            with ReadsBack() as watch:
                self.objective(self.model, batch)
            assert not watch.seen
        return step(self, batch)

    def fit():
        job = Job(data, pick_device(), 0, teacher_from(network(FLOAT).eval(), data))
        return weights_bytes(recipe.fit(network(bits), job).model)

    monkeypatch.setattr(loop.Loop, "_step", checked)
    first, calls = fit(), len(steps)
    assert steps and all(steps)
    if torch.cuda.is_available():
        monkeypatch.setattr(loop, "is_steady", lambda model: False)
        assert fit() == first
        assert len(steps) - calls > calls  # so the first fit did replay


def test_code_that_could_vary_is_never_replayed():
    hooked, averaging = small_mlp(), small_mlp()
    hooked.dense1.register_forward_hook(lambda layer, inputs, output: None)
    averaging.dense1_norm.momentum = None
    assert is_steady(small_mlp())
    assert not any(map(is_steady, [hooked, averaging, cases.branching(), cases.stock_brevitas()]))

    plain, own = Job(digits(), CPU, 0), Job(digits(augment=lambda x: x), CPU, 0)
    assert Supervised(plain, nn.CrossEntropyLoss()).is_steady
    assert not Supervised(plain, lambda scores, labels: scores.sum()).is_steady
    assert not Supervised(own, None).is_steady
