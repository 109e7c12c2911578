from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import lowbit_bench as lb
from lowbit_bench.errors import Infeasible, LowbitError
from lowbit_bench.graph import ranges
from lowbit_bench.graph.ops import Conv
from lowbit_bench.lowering import lower
from lowbit_bench.recipes import load_weights, weights_bytes
from lowbit_bench.recipes.channels import Channels, prune_channels, remove_channels
from tests.training import cases
from tests.training.cases import accuracy, agreement, fit, lowered_layers, small_mlp, val_scores

EXAMPLE = torch.rand(2, 1, 8, 8, generator=torch.Generator().manual_seed(0))


def converted():
    return lb.quantize(cases.branching(), weight_bits=4, act_bits=4)


def small_resnet():
    torch.manual_seed(0)
    return lb.models.resnet(8, channels=1, weight_bits=2, act_bits=2)


@pytest.mark.parametrize(
    "build", [partial(small_mlp, 2, [64, 64]), converted, small_resnet, cases.stock_brevitas]
)
def test_half_the_channels_go_and_the_weights_load_into_a_fresh_model(build):
    before = {name: len(node.weight) for name, (node, _) in lowered_layers(build()).items()}
    model = fit(build(), epochs=4, prune=0.5, sparsity=0.2)
    *hidden, last = (len(n.weight) / before[k] for k, (n, _) in lowered_layers(model).items())
    assert (set(hidden), last) == ({0.5}, 1)
    assert accuracy(model) > 0.8
    assert agreement(model) >= 0.999
    loaded = load_weights(build(), weights_bytes(model))
    np.testing.assert_array_equal(val_scores(loaded), val_scores(model))
    assert accuracy(fit(loaded, epochs=1, lr=1e-3)) > 0.8


@pytest.mark.parametrize("seed", range(4))
def test_removing_channels_that_nothing_reads_changes_nothing(seed):
    model = cases.branching().eval()
    channels = Channels(model, EXAMPLE)
    assert list(channels.groups) == [("stem", "body"), ("side",), ("hidden",)]
    pick = partial(np.random.default_rng(seed).choice, 8, 3, replace=False)
    trunk, side, hidden = [*pick(), *pick() + 8], pick(), pick()
    silenced = {"norm": trunk, "body": trunk, "depthwise": trunk, "side": side, "hidden": hidden}
    for name, rows in silenced.items():
        for parameter in model.get_submodule(name).parameters():
            parameter.data[rows] = 0
    before = model(EXAMPLE)
    chosen = zip(channels.groups.values(), (trunk, side, hidden), strict=True)
    remove_channels(model, [channels.cut([group[i] for i in rows]) for group, rows in chosen])
    assert model.hidden.weight.shape == (29, (10 + 5) * 16)
    torch.testing.assert_close(model(EXAMPLE), before)


def test_the_weakest_neurons_go():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 4), nn.ReLU(), nn.Linear(4, 10))
    model[1].weight.data[[0, 2]] *= 1e-3
    model[3].weight.data[:, [0, 2]] *= 1e-3
    strong = model[1].weight[[1, 3]]
    prune_channels(model, EXAMPLE, 0.5)
    assert torch.equal(model[1].weight, strong)


def test_a_size_written_into_forward_pins_only_its_own_layer():
    class Rigid(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.hidden = nn.Conv2d(1, 4, 3), nn.Linear(144, 20)
            self.head = nn.Linear(20, 10)

        def forward(self, x):
            return self.head(self.hidden(self.conv(x).view(-1, 144)).relu()).log_softmax(1)

    kept = prune_channels(Rigid(), EXAMPLE, 0.5)
    assert kept == {"conv": [4, 4], "hidden": [10, 20], "head": [10, 10]}


def test_channels_that_an_unknown_op_mixes_are_left_alone():
    hidden = [nn.Linear(64, 8), nn.Softmax(1), nn.Linear(8, 8), nn.ReLU()]
    kept = prune_channels(nn.Sequential(nn.Flatten(), *hidden, nn.Linear(8, 10)), EXAMPLE, 0.5)
    assert kept == {"1": [8, 8], "3": [4, 8], "5": [10, 10]}


def test_a_model_with_nothing_to_remove_says_so():
    with pytest.raises(Infeasible, match="no hidden layer"):
        fit(small_mlp(hidden=[]), prune=0.5)


@pytest.mark.parametrize("bits", [1, 4, 32])
def test_sparsity_and_fan_in_give_real_zeros(bits):
    model = fit(small_mlp(bits), epochs=4, sparsity=0.5, fan_in={"dense1": 12})
    first, last = (node.weight for node, _ in lowered_layers(model).values())
    assert np.count_nonzero(first, axis=(1, 2, 3)).max() <= 12
    assert 0.5 <= np.mean(last == 0) < 0.6
    assert accuracy(model) > 0.7


@pytest.mark.parametrize("bits", [1, 32])
def test_a_users_own_mask_survives_training_and_pruning(bits):
    model = small_mlp(bits)
    prune.custom_from_mask(model.dense1, "weight", (torch.arange(64) % 2).expand(64, 64))
    weight = lowered_layers(fit(model, prune=0.5))["dense1"][0].weight.reshape(32, 64)
    assert not weight[:, ::2].any()
    assert weight[:, 1::2].all()


@pytest.mark.parametrize(
    ("build", "width"),
    [
        (partial(small_mlp, 1), 5),
        (partial(small_mlp, 2), 6),
        (partial(small_mlp, 6, act_bits=2), 7),
        (cases.stock_brevitas, {"5": 14}),
    ],
)
def test_no_valid_input_passes_the_accumulator_bound(build, width):
    model = fit(build(), epochs=3, accumulator_bits=width)
    graph = lower(model, cases.digits())
    bounds = dict(zip((node.label for node in graph.nodes), ranges.proven(graph), strict=True))
    sums = [node.label for node in graph.nodes if isinstance(node, Conv)]
    for name, bits in (width if isinstance(width, dict) else dict.fromkeys(sums, width)).items():
        step = lowered_layers(model)[name][1].step
        assert (bounds[name].high - bounds[name].low).max() / step < 2**bits
    assert accuracy(model) > 0.65


def test_impossible_caps_are_named():
    with pytest.raises(Infeasible, match="One product in dense1"):
        fit(small_mlp(8), accumulator_bits=6)
    with pytest.raises(Infeasible, match="quantised weights and inputs"):
        fit(small_mlp(32), accumulator_bits=6)
    with pytest.raises(LowbitError, match="No layer is named 'fc'"):
        fit(small_mlp(), fan_in={"fc": 3})


def test_foreign_weights_are_refused(tmp_path):
    with pytest.raises(LowbitError, match="not those of this model"):
        load_weights(small_mlp(), weights_bytes(small_resnet()))
    with pytest.raises(LowbitError, match="not those of this model"):
        load_weights(small_mlp(), weights_bytes(small_mlp(hidden=[100])))
    with pytest.raises(LowbitError, match="Cannot read"):
        load_weights(small_mlp(), tmp_path / "absent.safetensors")
