"""Try-and-learn pruning: its maths, its gates, and problems with a known answer."""

import json
import math
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import lowbit_bench as lb
from lowbit_bench.errors import Infeasible, LowbitError
from lowbit_bench.models.masks import clone
from lowbit_bench.recipes import QAT, Job, load_weights, stages, weights_bytes
from lowbit_bench.recipes.try_and_learn import TryAndLearn
from lowbit_bench.recipes.try_and_learn.agent import Agent, draw_masks, policy_loss, reward
from lowbit_bench.recipes.try_and_learn.filters import Filters, Gates
from lowbit_bench.recipes.try_and_learn.judge import Judge
from tests.training.cases import CPU, accuracy, agreement, branching, digits, teacher_from

BRIEF = {"epochs": 1, "search_epochs": 1, "agent_steps": 1, "masks": 2, "try_steps": 1}
BRIEF |= {"layer_steps": 1, "batch_size": 128}


@pytest.mark.parametrize(
    ("drop", "kept", "expected"),
    [(0.5, 16, 1.0397208), (2, 16, 0), (3, 32, -0.3465736), (-1, 32, 1.0397208), (0, 64, 0)],
)
def test_reward(drop, kept, expected):
    found = reward(torch.tensor(float(drop)), 2.0, 64, torch.tensor(float(kept)))
    assert found.item() == pytest.approx(expected, abs=1e-6)


def test_gradient_estimate():
    logits = torch.tensor([0.0, math.log(3)], requires_grad=True)  # probabilities 1/2 and 3/4
    masks = torch.tensor([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]])
    policy_loss(logits, masks, torch.tensor([7.0, 1.0, 4.0])).backward()
    # The rewards become (1, -1, 0) x sqrt(3/2), and a log-probability's slope is mask - p.
    assert (-logits.grad).tolist() == pytest.approx([1.2247449, -1.2247449], abs=1e-5)


def test_equal_rewards_teach_nothing():
    logits = torch.zeros(3, requires_grad=True)
    policy_loss(logits, torch.eye(3), torch.full((3,), 0.25)).backward()
    assert not logits.grad.any()


def test_no_mask_is_empty():
    masks = draw_masks(torch.tensor([-40.0, -30.0, -50.0]), 4)
    assert masks.tolist() == [[0, 1, 0]] * 4


@pytest.mark.parametrize(("shape", "convs"), [((5, 16), 0), ((1, 17), 4), ((600, 150), 4)])
def test_agent_starts_at_its_probability(shape, convs):
    filters = torch.randn(shape)
    agent = Agent(filters, keep=0.8)
    assert sum(isinstance(m, nn.Conv2d) for m in agent.modules()) == convs
    assert agent(filters).sigmoid().tolist() == pytest.approx([0.8] * shape[0])


def tiny_resnet(bits=32):
    torch.manual_seed(0)
    return lb.models.resnet(8, width=0.25, channels=1, weight_bits=bits, act_bits=bits)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.sampled_from([tiny_resnet, branching]), st.integers(0, 99))
def test_gates_equal_removal(make, seed):
    model = make().eval()
    torch.manual_seed(seed)
    x = torch.rand(4, 1, 8, 8)
    filters = Filters(model, x)
    groups = filters.prunable(None)
    masks = []
    for group in groups:  # as many from each half, which a grouped convolution needs
        half = draw_masks(torch.zeros(len(filters.groups[group]) // 2), 1)[0]
        masks.append(torch.cat([half, half.flip(0)]))
    whole, cut = model(x), clone(model)
    filters.remove(cut, {g: (m, int(m.sum())) for g, m in zip(groups, masks, strict=True)})
    gates = Gates(filters, groups)
    gates.mask = torch.cat(masks)
    with gates.installed():
        torch.testing.assert_close(model(x), cut(x))
    assert not torch.allclose(whole, cut(x))
    assert torch.equal(model(x), whole)


@cache
def planted():
    """Filters 0, 3, 6 and 9 each tell one class from the fifth. The other eight read noise, reach
    no score, and have larger weights."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, 5, 1000)
    x = np.concatenate([np.eye(5, 4)[y], rng.normal(size=(1000, 4))], axis=1).astype(np.float32)
    data = lb.data.arrays(x[..., None, None], y)
    model = nn.Sequential(
        nn.Conv2d(8, 12, 1, bias=False), nn.ReLU(), nn.Flatten(), nn.Linear(12, 5)
    )
    with torch.no_grad():
        model[0].weight.zero_()[:, 4:] = torch.tensor(rng.choice([-1, 1], (12, 4, 1, 1)))
        model[0].weight[::3] = torch.eye(4, 8)[..., None, None]
        model[3].weight.zero_()[:, ::3] = 6 * torch.eye(5, 4)
        model[3].bias.zero_()[4] = 3
    return data, model


@pytest.mark.parametrize("mode", ["joint", "sequential"])
def test_agent_removes_the_useless_filters(mode):
    data, model = planted()
    options = {"search_epochs": 8, "agent_steps": 60, "try_steps": 0, "layer_steps": 0}
    recipe = TryAndLearn(mode=mode, bound=20, lr=1e-6, epochs=1, reward_share=0.2, **options)
    trained = recipe.fit(clone(model), Job(data, CPU, 0, teacher_from(model, data)))
    kept = trained.model[0].weight.detach().flatten(1)
    torch.testing.assert_close(kept, torch.eye(4, 8), atol=0.01, rtol=0)
    assert trained.notes["columns"]["accuracy_drop"] == 0
    assert trained.notes["columns"]["flops_saved"] == pytest.approx(2 / 3)
    by_magnitude = trained.children["magnitude"].notes["columns"]
    assert by_magnitude["accuracy_drop"] > 70 and not by_magnitude["within_bound"]


def fit(model, teacher, **options):
    curve = []
    job = Job(digits(), CPU, 0, teacher_from(teacher), curve.append)
    return TryAndLearn(**BRIEF | options).fit(model, job), curve


@cache
def trained_resnet():
    return QAT(epochs=3, lr=0.03, batch_size=64).fit(tiny_resnet(), Job(digits(), CPU, 0)).model


@pytest.mark.parametrize(("mode", "bits"), [("sequential", 32), ("joint", 8)])
def test_residual_network(mode, bits):
    options = {"mode": mode, "bound": 90, "agent_lr": 0.3}
    trained, curve = fit(tiny_resnet(bits), trained_resnet(), **options)
    channels, other = trained.notes["channels"], trained.children["magnitude"]
    assert channels["conv1"] == channels["block1_1.conv2"]  # the sum ties them
    assert channels["classifier"] == [10, 10]
    assert other.notes["channels"] == channels
    assert [point.epoch for point in curve] == list(range(1, len(curve) + 1))
    for each in (trained, other):
        columns = each.notes["columns"]
        drop = 100 * (each.notes["unpruned_accuracy"] - accuracy(each.model))
        assert columns["accuracy_drop"] == pytest.approx(drop)
        assert 0 < columns["filters_removed"] < 1 and 0 < columns["flops_saved"] < 1
        assert agreement(each.model) > 0.99
        json.dumps(each.notes, allow_nan=False)
    reloaded = load_weights(tiny_resnet(bits), weights_bytes(trained.model))
    assert accuracy(reloaded) == accuracy(trained.model)


def test_one_layer_alone_and_a_broken_bound():
    options = {"layers": "block3_1.conv1", "mode": "sequential", "compare": False}
    trained, _ = fit(tiny_resnet(), trained_resnet(), bound=50, **options)
    cut = [name for name, (kept, had) in trained.notes["channels"].items() if kept < had]
    assert cut == ["block3_1.conv1"] and not trained.children
    assert trained.notes["columns"]["within_bound"] == 1
    wrecked, _ = fit(tiny_resnet(), trained_resnet(), bound=1, lr=3.0, **options)
    assert wrecked.notes["columns"]["within_bound"] == 0


def test_no_weights_are_trained_on_the_agents_slice(monkeypatch):
    seen, call = set(), stages.Supervised.__call__

    def watched(self, model, batch):
        seen.update(row.numpy().tobytes() for row in batch.x)
        return call(self, model, batch)

    monkeypatch.setattr(stages.Supervised, "__call__", watched)
    data, model = planted()
    recipe = TryAndLearn(**BRIEF, mode="sequential", float_recipe=QAT(epochs=1), reward_share=0.25)
    recipe.fit(clone(model), Job(data, CPU, 0))  # with no teacher, it trains its own baseline
    assert seen == {row.tobytes() for row in data.train.x[:600]}


def test_judging_changes_nothing():
    model = clone(trained_resnet())
    before = weights_bytes(model)
    assert Judge(model, Job(digits(), CPU, 0), digits().val).whole_drop(model) == 0
    assert weights_bytes(model) == before and not model.training


@pytest.mark.parametrize(
    "options",
    [{"bound": 0}, {"mode": "fast"}, {"masks": 1}, {"reward_share": 1}, {"float_recipe": QAT}],
)
def test_bad_options(options):
    with pytest.raises(LowbitError, match=next(iter(options))):
        TryAndLearn(**options)


def test_nothing_to_prune():
    with pytest.raises(LowbitError, match="No prunable layer matches 'classifier'"):
        fit(tiny_resnet(), trained_resnet(), layers=["classifier"])
    linear = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    with pytest.raises(Infeasible, match="no hidden layer"):
        fit(linear, linear)
