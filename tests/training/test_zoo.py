import pickle
from functools import partial

import numpy as np
import pytest
import torch
from brevitas import nn as qnn
from brevitas.quant import SignedBinaryActPerTensorConst
from torch import nn

import lowbit_bench as lb
from lowbit_bench.models import cnv, float_twin, mobilenet, resnet, vgg11, vgg16
from tests.training import cases
from tests.training.cases import accuracy, agreement, fit, lowered_layers, small_mlp


@pytest.mark.parametrize("bits", [*range(1, 9), 32])
def test_an_mlp_learns_at_every_width_and_its_artifact_agrees(bits):
    model = fit(small_mlp(bits), epochs=4)
    assert accuracy(model) > (0.8 if bits == 1 else 0.9)
    assert agreement(model) >= 0.999


@pytest.mark.parametrize("bits", [1, 2, 8])
def test_a_residual_net_learns_and_its_artifact_agrees(bits):
    torch.manual_seed(0)
    model = fit(resnet(8, channels=1, weight_bits=bits, act_bits=bits), epochs=4, batch_size=32)
    assert accuracy(model) > 0.75
    assert agreement(model) >= 0.999


def test_a_table_of_whole_numbers_in_unlike_units_learns_at_low_widths():
    steps = np.random.default_rng(0).integers(0, 3, (900, 3))
    x = (steps * [1000.0, 0.001, 1.0] + [5e4, 0, -1]).astype(np.float32)
    data = lb.data.arrays(x, (steps[:, 0] == 2) ^ (steps[:, 1] == 2), normalize="none")
    torch.manual_seed(0)
    model = fit(lb.models.mlp(3, [32], 2, weight_bits=4, act_bits=2, input_bits=1), data, epochs=4)
    assert accuracy(model, data) == 1
    assert agreement(model, data) == 1  # the middle value is not left on a rounding boundary


@pytest.mark.parametrize(
    "build",
    [cnv, vgg11, vgg16, mobilenet, partial(resnet, 20), partial(resnet, 18, large_images=True)],
)
def test_every_layer_of_a_binary_cnn_is_binary(build):
    x = np.random.default_rng(0).integers(0, 256, (40, 3, 32, 32), np.uint8)
    data = lb.data.arrays(x, np.arange(40) % 2)
    layers = lowered_layers(build(2, width=0.25, weight_bits=1, act_bits=1), data)
    first, *middle, _ = (grid.bits for _, grid in layers.values())
    assert (first, set(middle)) == (8, {1})
    assert {node.weight_grid.bits for node, _ in layers.values()} == {1}


@pytest.mark.parametrize(
    ("build", "weights"),
    [(cnv, 1_542_848), (partial(resnet, 18, 1000, large_images=True), 11_678_912)],
)
def test_networks_have_their_published_sizes(build, weights):
    assert sum(p.numel() for p in build(weight_bits=32).parameters() if p.ndim > 1) == weights


def test_outer_layers_can_stay_in_float():
    layers = lowered_layers(resnet(8, channels=1, weight_bits=2, outer_bits=None))
    assert [n for n, (node, _) in layers.items() if not node.weight_grid] == ["conv1", "classifier"]


@pytest.mark.parametrize("build", [partial(small_mlp, 1), cases.stock_brevitas])
def test_the_float_twin_is_plain_torch_with_the_same_weights(build):
    model = build()
    twin = pickle.loads(pickle.dumps(float_twin(model)))
    assert not any(type(m).__module__.startswith("brevitas") for m in twin.modules())
    assert all(torch.equal(p, model.get_parameter(name)) for name, p in twin.named_parameters())
    assert accuracy(fit(twin)) > 0.9


@pytest.mark.parametrize(
    "middle",
    [
        lambda: [lb.models.activation(1), qnn.QuantLinear(8, 2)],
        lambda: [qnn.QuantIdentity(SignedBinaryActPerTensorConst), qnn.QuantLinear(8, 2)],
        lambda: [qnn.QuantHardTanh(min_val=-1.0, max_val=1.0), qnn.QuantLinear(8, 2)],
        lambda: [qnn.QuantLinear(8, 2, input_quant=SignedBinaryActPerTensorConst)],
    ],
)
def test_the_float_twin_keeps_a_nonlinearity_where_a_quantiser_was_one(middle):
    torch.manual_seed(0)
    twin = float_twin(nn.Sequential(qnn.QuantLinear(4, 8), *middle()))
    x = torch.randn(16, 4) * 10
    assert not torch.allclose(twin(x) + twin(-x / 2), 2 * twin(x / 4), atol=1e-2)
