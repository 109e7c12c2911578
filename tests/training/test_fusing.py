import pytest
import torch
from brevitas import nn as qnn
from brevitas import quant

import lowbit_bench as lb
from lowbit_bench.models.calibration import InputRange
from lowbit_bench.models.masks import clone
from lowbit_bench.recipes import shortcuts, weights_bytes
from lowbit_bench.recipes.fusing import fuse, unfuse
from tests.training import cases

LEARNED = {"act_quant": quant.Uint8ActPerTensorFloatMaxInit, "max_val": 1.5}
FUSED = {
    "default weights": lambda bits: qnn.QuantLinear(24, 8, weight_bit_width=bits),
    "per channel": lambda bits: qnn.QuantLinear(
        24, 8, weight_quant=quant.Int8WeightPerChannelFloat, weight_bit_width=bits
    ),
    "powers of two": lambda bits: qnn.QuantLinear(
        24, 8, weight_quant=quant.Int8WeightPerTensorFixedPoint, weight_bit_width=bits
    ),
    "binary weights": lambda bits: qnn.QuantLinear(
        24, 8, weight_quant=quant.SignedBinaryWeightPerTensorConst
    ),
    "percentile": lambda bits: qnn.QuantReLU(bit_width=bits, collect_stats_steps=2),
    "signed": lambda bits: qnn.QuantIdentity(bit_width=bits, collect_stats_steps=2),
    "learned range": lambda bits: qnn.QuantReLU(bit_width=bits, **LEARNED),
    "signs": lambda bits: qnn.QuantIdentity(quant.SignedBinaryActPerTensorConst),
}
UNUSUAL = {
    "zero point": lambda: qnn.QuantLinear(
        24, 8, weight_quant=quant.ShiftedUint8WeightPerTensorFloat
    ),
    "delayed": lambda: qnn.QuantReLU(quant_delay_steps=2, **LEARNED),
    "floor": lambda: qnn.QuantReLU(float_to_int_impl_type="FLOOR", **LEARNED),
    "learned width": lambda: qnn.QuantLinear(24, 8, weight_bit_width_impl_type="PARAMETER"),
}


def kinds(model):
    return [type(module) for module in model.modules()]


def step(model, x, pull):
    x = x.clone().requires_grad_()
    model.zero_grad()
    y = model(x)
    (y * pull[:, : y.shape[1]]).sum().backward()
    return y, [x.grad, *(p.grad for p in model.parameters())]


@pytest.mark.parametrize("bits", [2, 3, 8])
@pytest.mark.parametrize("case", FUSED)
def test_results_are_equal_and_gradients_match(case, bits):
    torch.manual_seed(bits)
    stock = FUSED[case](bits)
    fused = clone(stock)
    fuse(fused)
    assert kinds(fused) != kinds(stock)
    for _ in range(5):  # past the steps that collect statistics
        x, pull = torch.randn(2, 32, 24)
        x[0, :6] = torch.tensor([0.0, -0.0, 1, -1, 1.5, 0.25])  # ties and ends
        (ours, our_slopes), (theirs, their_slopes) = step(fused, x, pull), step(stock, x, pull)
        assert torch.equal(ours, theirs)
        torch.testing.assert_close(our_slopes, their_slopes, rtol=1e-4, atol=1e-4)
    unfuse(fused)
    assert kinds(fused) == kinds(stock)


@pytest.mark.parametrize("case", UNUSUAL)
def test_unusual_quantisers_are_left_alone(case):
    model = UNUSUAL[case]()
    before = kinds(model)
    fuse(model)
    assert kinds(model) == before


def test_a_users_model_trains_fused_even_after_pruning_and_comes_back_as_it_was():
    model, seen = cases.stock_brevitas(), []
    before = kinds(model)
    cases.fit(model, prune=0.5, report=lambda epoch: seen.append(kinds(model)))
    assert kinds(model) == before
    assert all(stock.__name__ != "RescalingIntQuant" for stock in seen[-1])


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (lambda: cases.small_mlp(1), {"sparsity": 0.5}),
        (lambda: cases.small_mlp(3), {"prune": 0.5, "accumulator_bits": 9}),
        (lambda: lb.models.convnet(width=0.125, channels=1, weight_bits=2, act_bits=2), {}),
        (cases.stock_brevitas, {}),
    ],
)
def test_shortcuts_change_no_weight_and_leave_nothing_behind(build, options, monkeypatch):
    def trained():
        torch.manual_seed(0)
        return cases.fit(build(), **options)

    quick = trained()
    monkeypatch.setattr(shortcuts, "add", lambda model: None)
    assert weights_bytes(quick) == weights_bytes(trained())
    assert not any("forward" in vars(module) for module in quick.modules())


def test_a_hook_on_a_quantiser_is_not_passed_by():
    layer, seen = qnn.QuantLinear(24, 8), []
    layer.weight_quant.register_forward_hook(lambda *_: seen.append(True))
    fuse(layer)
    layer(torch.ones(2, 24))
    assert seen == [True]


def test_an_input_range_is_passed_by_only_while_it_changes_nothing():
    layer, x = InputRange(), torch.tensor([[0.0, 0.2, 1.0]])  # bytes, divided by 255
    layer(x)
    fuse(layer)
    assert layer(x) is x
    layer.shift.fill_(1)
    fuse(layer)
    assert torch.equal(layer(x), x + 1)
