from functools import cache

import numpy as np
import pytest
import torch
from brevitas import nn as qnn
from brevitas.quant import SignedBinaryActPerTensorConst
from torch import nn

import lowbit_bench as lb
from lowbit_bench.errors import LowbitError
from lowbit_bench.recipes import PTQ, QAT, Job
from tests.training import cases
from tests.training.cases import CPU, accuracy, agreement, digits, fit, lowered_layers, val_scores


@cache
def pretrained(normalize=None):
    data = digits(normalize=normalize) if normalize else digits()
    return fit(cases.branching(), data, epochs=4, lr=3e-3), data


def calibrated(model, teacher, data):
    return PTQ().fit(model, Job(data, CPU, 0, cases.teacher_from(teacher, data)))


def test_quantize_keeps_the_function_the_names_and_the_original():
    model, _ = pretrained()
    before = val_scores(model)
    twin = lb.models.float_twin(lb.quantize(model, weight_bits=2, act_bits=2))
    assert twin.state_dict().keys() == model.state_dict().keys()
    np.testing.assert_allclose(val_scores(twin), before, atol=1e-5)
    np.testing.assert_array_equal(val_scores(model), before)


def test_functional_dropout_still_follows_the_mode():
    model, x = lb.quantize(pretrained()[0]), torch.rand(8, 1, 8, 8)
    assert not torch.equal(model.train()(x), model(x))
    assert torch.equal(model.eval()(x), model(x))


@pytest.mark.parametrize("normalize", [None, "standard"])
@pytest.mark.parametrize(("bits", "drop"), [(8, 0.012), (4, 0.04)])
def test_post_training_quantisation_keeps_the_accuracy(normalize, bits, drop):
    teacher, data = pretrained(normalize)
    fresh = lb.quantize(cases.branching(), weight_bits=bits, act_bits=bits)
    model = calibrated(fresh, teacher, data).model
    assert torch.equal(model.body.weight, teacher.body.weight)
    assert accuracy(model, data) >= accuracy(teacher, data) - drop > 0.85
    assert agreement(model, data) >= 0.999
    assert all(node.weight_grid and grid for node, grid in lowered_layers(model, data).values())


@pytest.mark.parametrize("bits", [1, 2])
def test_a_converted_model_learns_at_the_lowest_widths(bits):
    model = lb.quantize(pretrained()[0], weight_bits=bits, act_bits=bits, input_bits=bits)
    assert accuracy(fit(model, epochs=6, lr=3e-3)) > 0.7
    assert agreement(model) >= 0.999


def test_bits_are_given_per_layer():
    weight_bits, act_bits = {"stem": 8, "head": None, "*": 2}, {"h*": 3, "body": 5}
    model = lb.quantize(cases.branching(), weight_bits=weight_bits, act_bits=act_bits)
    found = {
        name: (node.weight_grid and node.weight_grid.bits, grid and grid.bits)
        for name, (node, grid) in lowered_layers(model).items()
    }
    assert found["stem"] == (8, 8)
    assert (found["body"], found["side"], found["hidden"]) == ((2, 5), (2, None), (2, 3))
    assert found["head"][0] is None


def test_mistakes_are_named():
    with pytest.raises(LowbitError, match=r"No layer matches 'conv1'.*stem"):
        lb.quantize(cases.branching(), weight_bits={"conv1": 4})
    with pytest.raises(LowbitError, match="float model"):
        lb.quantize(cases.small_mlp())
    with pytest.raises(LowbitError, match="subclass"):  # it would stay in float unnoticed
        lb.quantize(nn.Sequential(type("Mine", (nn.Linear,), {})(64, 10)))


def test_a_deep_branching_input_stage_converts_quickly():
    class Doubling(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(64, 10)

        def forward(self, x):
            for _ in range(60):
                x = x * 0.5 + x * 0.5
            return self.head(x.flatten(1))

    assert lowered_layers(lb.quantize(Doubling()))["head"][1].bits == 8


def test_stock_quantisers_are_calibrated_too():
    teacher = fit(lb.models.float_twin(cases.stock_brevitas()))
    model = calibrated(cases.stock_brevitas(8), teacher, digits()).model
    assert accuracy(model) >= accuracy(teacher) - 0.02


def test_a_layer_with_a_sign_built_in_gets_the_teachers_weights():
    def build():
        hidden = qnn.QuantLinear(64, 32, output_quant=SignedBinaryActPerTensorConst)
        return nn.Sequential(nn.Flatten(), hidden, qnn.QuantLinear(32, 10))

    teacher = lb.models.float_twin(build())
    model = calibrated(build(), teacher, digits()).model
    assert torch.equal(model[1].weight, teacher[1][0].weight)


def test_one_bit_still_tells_values_apart_that_are_never_negative():
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 8, 3), nn.ReLU(), nn.AvgPool2d(2), nn.Conv2d(8, 10, 3), nn.Flatten()]
    scores = lb.quantize(nn.Sequential(*layers), act_bits=1)(torch.randn(8, 1, 8, 8))
    assert len(scores.unique(dim=0)) == 8


def test_a_model_of_another_shape_gets_float_weights_of_its_own():
    teacher = cases.teacher_from(cases.small_mlp(32, [7]))
    recipe = PTQ(float_recipe=QAT(epochs=3, batch_size=64, lr=1e-2))
    trained = recipe.fit(cases.small_mlp(8), Job(digits(), CPU, 0, teacher))
    assert trained.notes == {"float_weights": "own twin"}
    assert accuracy(trained.model) > 0.9
