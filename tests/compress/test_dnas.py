"""DoReFa, PACT and DNAS: their maths, the super-net, and a problem with a known answer."""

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
from lowbit_bench.errors import LowbitError
from lowbit_bench.graph.costs import layer_costs
from lowbit_bench.lowering import lower
from lowbit_bench.models.dorefa import (
    SKIP,
    DoReFaQuantizer,
    PACTQuantizer,
    float_graph,
    precision,
    with_precisions,
)
from lowbit_bench.models.masks import clone
from lowbit_bench.recipes import Job, load_weights, weights_bytes
from lowbit_bench.recipes.dnas import DNAS
from lowbit_bench.recipes.dnas.costs import Costs, cost_factor
from lowbit_bench.recipes.dnas.supernet import (
    Mixture,
    find_blocks,
    gumbel_softmax,
    supernet,
    temperature,
)
from tests.compress.test_pruning import tiny_resnet, trained_resnet
from tests.training.cases import CPU, accuracy, agreement, branching, digits, teacher_from

CANDIDATES = [SKIP, (1, 4), (2, 4), (3, 32), (8, 8), (32, 32)]


def test_dorefa_values():
    weight = torch.tensor([-1.0, -0.2, 0.1, 0.9])
    assert DoReFaQuantizer(1)(weight)[0].tolist() == pytest.approx([-0.55, -0.55, 0.55, 0.55])
    # tanh w / (2 max) + 1/2 = 0, 0.37, 0.57, 0.97, so the levels are -1, -1/3, 1/3 and 1.
    # Their least-squares scale is (1 + 0.2/3 + 0.1/3 + 0.9) / (20/9) = 0.9.
    assert DoReFaQuantizer(2)(weight)[0].tolist() == pytest.approx([-0.9, -0.3, 0.3, 0.9])


def test_dorefa_gradient_passes_the_rounding():
    weight = torch.tensor([0.0, 1.0], requires_grad=True)
    DoReFaQuantizer(3)(weight)[0].sum().backward()
    assert weight.grad.tolist() == pytest.approx([1, 1 / math.cosh(1) ** 2])


def test_pact_values_and_gradients():
    pact = PACTQuantizer(2)
    pact.set_extra_state(torch.tensor([1, 0]))
    pact.log_scale.data.fill_(math.log(2))  # alpha = 6
    x = torch.tensor([-1.0, 0.9, 3.2, 5.5, 7.0, 9.0], requires_grad=True)
    value = pact(x)[0]
    value.sum().backward()
    assert value.tolist() == pytest.approx([0, 0, 4, 6, 6, 6])
    assert x.grad.tolist() == [0, 1, 1, 1, 0, 0]
    assert pact.log_scale.grad.item() == pytest.approx(2 * 6)  # two are clipped; times alpha


def test_temperature_schedule():
    found = [temperature(5, 0.025, epoch) for epoch in (0, 40, 90)]
    assert found == pytest.approx([5, 1.8393972, 0.5269961])


def test_gumbel_softmax_picks_by_probability():
    torch.manual_seed(0)
    theta = torch.tensor([0.7, 0.2, 0.1, 0.0]).log().expand(20_000, -1)
    cold, hot = gumbel_softmax(theta, 0.01), gumbel_softmax(theta, 1000)
    assert cold.mean(0).tolist() == pytest.approx([0.7, 0.2, 0.1, 0], abs=0.01)
    assert hot[0].tolist() == pytest.approx([1 / 3, 1 / 3, 1 / 3, 0], abs=0.01)


def test_costs():
    model = float_graph(tiny_resnet())
    blocks = find_blocks(model, [SKIP, (2, 4)], (32, 32), per_block=True)
    assert [(block.name, len(block.candidates)) for block in blocks] == [
        *[("conv1", 1), ("block1_1", 2), ("block2_1", 1), ("block3_1", 1), ("classifier", 1)]
    ]
    costs = Costs(model, torch.rand(2, 1, 8, 8), Job(digits(), CPU, 0))
    # block1_1 has 2 x (4 x 4 x 9) weights, each used at 8 x 8 positions; block2_1 has
    # 4 x 8 x 9 + 8 x 8 x 9 + 4 x 8 = 896, at 4 x 4.
    assert costs.table("size", blocks)[:3].tolist() == [[36 * 32, 0], [0, 576], [1792, 0]]
    assert costs.table("bit_ops", blocks)[1:3].tolist() == [[0, 147_456], [114_688, 0]]
    factor = cost_factor(torch.tensor(1e3), torch.tensor(1e6), 0.9)
    assert factor.item() == pytest.approx(0.5358867)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.sampled_from([tiny_resnet, branching]), st.booleans(), st.randoms())
def test_supernet_at_one_choice_is_that_architecture(make, per_block, random):
    model, x = float_graph(make()), torch.rand(8, 1, 8, 8, generator=torch.manual_seed(0))
    blocks = find_blocks(model, CANDIDATES, None, per_block)
    columns = [random.randrange(len(block.candidates)) for block in blocks]
    bits = {n: b.candidates[c] for b, c in zip(blocks, columns, strict=True) for n in b.layers}
    mixture = Mixture(blocks, CPU)
    mixture.shares = torch.eye(len(CANDIDATES))[columns]
    outputs = []
    for net in (with_precisions(model, bits), supernet(model, blocks, mixture)):
        torch.manual_seed(0)  # of dropout
        outputs.append(net.train()(x))
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("bits", [1, (2, 4), (3, 3), 7, (8, 8)])
def test_each_width_lowers_at_that_width(bits):
    model = with_precisions(trained_resnet(), bits)
    model.train()(digits().normalize(torch.tensor(digits().train.x[:256])))
    layers = layer_costs(lower(model, digits()))
    assert [(c.weight_bits, c.input_bits) for c in layers] == [
        *[(32, 32), *[precision(bits)] * 8, (32, 32)]
    ]
    assert agreement(model) > 0.99


def test_skipping():
    skipped = with_precisions(tiny_resnet(), {"block1_1.conv1": 0, "block1_1.conv2": 0})
    assert not [c for c in layer_costs(lower(skipped, digits())) if "block1_1" in c.name]
    for bits in ({"block1_1.conv1": 0}, {"conv1": 0}):
        with pytest.raises(LowbitError, match="only whole residual branches"):
            with_precisions(tiny_resnet(), bits)


@cache
def planted(delicate):
    """Three layers of one size. Two hold a matrix of signs, which one bit keeps exactly; the
    labels depend on the exact values of the third."""
    rng = np.random.default_rng(0)
    signs = torch.tensor(
        np.kron(*[[[1, 1, 1, -1], [1, 1, -1, 1], [1, -1, 1, 1], [-1, 1, 1, 1]]] * 2)
    )
    model = nn.Sequential(*(nn.Linear(16, 16, bias=False) for _ in range(3)))
    for i, layer in enumerate(model):
        values = torch.tensor(rng.normal(size=(16, 16))) / 10 if i == delicate else signs / 4
        layer.weight.data.copy_(values)
    x = 20 * rng.normal(size=(2000, 16)).astype(np.float32)
    return lb.data.arrays(x, model(torch.tensor(x)).argmax(1).numpy()), model


@pytest.mark.parametrize("delicate", [0, 1, 2])
def test_finds_the_layer_that_needs_its_bits(delicate):
    data, model = planted(delicate)
    recipe = DNAS(candidates=[1, 8], outer=None, search_epochs=5, decay=0.5, epochs=1, lr=1e-6)
    trained = recipe.fit(clone(model), Job(data, CPU, 0, teacher_from(model, data)))
    assert trained.notes["bits"] == {str(i): [8 if i == delicate else 1, 32] for i in range(3)}
    assert trained.notes["columns"]["compression"] == pytest.approx(96 / 10)
    assert accuracy(trained.model, data) > 0.95


def fit(time=None, **options):
    curve = []
    job = Job(digits(), CPU, 0, teacher_from(trained_resnet()), curve.append, time=time)
    options = {"search_epochs": 2, "epochs": 1, "batch_size": 256} | options
    return DNAS(**options).fit(tiny_resnet(), job), curve


def test_samples_and_record():
    trained, curve = fit(cost="bit_ops", samples=2)
    models = [trained, *trained.children.values()]
    assert len({json.dumps(each.notes["bits"]) for each in models}) == 3
    assert [point.epoch for point in curve] == [1, 2, 3]
    history = json.loads(json.dumps(trained.notes, allow_nan=False))["dnas"]
    assert history["temperatures"][-1] == pytest.approx(5 * math.exp(-0.5), abs=1e-4)
    block = history["blocks"][1]
    for epoch, row in zip(history["epochs"], block["probabilities"], strict=True):
        assert sum(row) == pytest.approx(1, abs=1e-3)
        assert epoch > 1 or len(set(row)) == 1  # the warm-up leaves them alone
    assert row[block["candidates"].index(trained.notes["bits"]["block1_1.conv1"])] == max(row)
    for each in models:
        assert each.notes["bits"]["conv1"] == each.notes["bits"]["classifier"] == [32, 32]
        again = load_weights(
            with_precisions(tiny_resnet(), each.notes["bits"]), weights_bytes(each.model)
        )
        assert accuracy(again) == accuracy(each.model)


def test_a_uniform_width_trains_as_long():
    trained, curve = fit(candidates=[4], samples=3)
    assert len(curve) == 3 and not trained.children
    assert trained.notes["bits"]["block2_1.shortcut.conv"] == [4, 32]


def test_latency_steers_by_what_the_target_says():
    def time(graph, x):  # a device on which one bit is the slow one
        graph.check_inputs(x)
        return 1e-6 + sum(1e-3 if c.weight_bits == 1 else 1e-5 for c in layer_costs(graph))

    options = {"cost": "latency", "candidates": [(1, 8), (8, 8)], "cost_weight": 20}
    trained, _ = fit(time, **options)
    assert trained.notes["dnas"]["blocks"][1]["costs"] == pytest.approx([2e6, 2e4])
    assert {tuple(bits) for bits in trained.notes["bits"].values()} == {(32, 32), (8, 8)}
    with pytest.raises(LowbitError, match="needs a target"):
        fit(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": "energy"}, "cost"),
        ({"candidates": [0]}, "only candidate"),
        ({"candidates": [16]}, "bit-width"),
        ({"candidates": 4}, "list"),
        ({"warm_up": 10}, "warm_up"),
        ({"decay": -1}, "decay"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(LowbitError, match=message):
        DNAS(**options)
