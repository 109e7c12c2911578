import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lowbit_bench.errors import LowbitError
from lowbit_bench.models import activation, linear
from lowbit_bench.models.calibration import InputRange
from lowbit_bench.models.quantizers import (
    InputQuantizer,
    ReLUQuantizer,
    UnitQuantizer,
    WeightQuantizer,
)

quick = settings(derandomize=True, deadline=None, max_examples=60)
weights = arrays(np.float32, (3, 17), elements=st.floats(-50, 50, width=32)).map(torch.tensor)


def codes(quantizer, weight):
    value, scale, *_ = quantizer(weight)
    integers = (value / scale).round()
    torch.testing.assert_close(value, integers * scale)
    return integers


@quick
@given(weights, st.integers(1, 8))
def test_weights_lie_on_a_narrow_grid_and_keep_their_signs(weight, bits):
    integers = codes(WeightQuantizer(bits), weight)
    assert integers.abs().max() <= max(1, 2 ** (bits - 1) - 1)
    assert (integers * weight >= 0).all()
    assert bits > 1 or (integers.abs() == 1).all()


@quick
@given(weights, st.integers(3, 8), st.integers(1, 200))
def test_the_l1_limit_holds_for_any_weights(weight, bits, limit):
    quantizer = WeightQuantizer(bits)
    quantizer.l1_limit = limit
    assert codes(quantizer, weight).abs().sum(1).max() <= limit


@pytest.mark.parametrize("size", [1e-3, 10.0])
@pytest.mark.parametrize(("bits", "error"), [(1, 0.62), (2, 0.45), (3, 0.22), (4, 0.12), (8, 0.01)])
def test_weights_of_any_size_are_kept_about_as_well_as_the_width_allows(size, bits, error):
    weight = torch.randn(8, 2000, generator=torch.Generator().manual_seed(0)) * size
    assert (WeightQuantizer(bits)(weight)[0] - weight).norm() < error * weight.norm()


def test_weight_gradients_pass_straight_through():
    layer = linear(3, 1, bits=2, bias=False)
    layer(torch.tensor([[1.0, -2.0, 3.0]])).backward()
    assert layer.weight.grad.tolist() == [[1, -2, 3]]


def test_the_sign_of_zero_is_one_and_its_gradient_has_a_window():
    x = torch.tensor([-2.0, -0.5, -0.0, 0.0, 0.5, 2.0], requires_grad=True)
    y = activation(1)(x)
    y.sum().backward()
    assert y.tolist() == [-1, -1, 1, 1, 1, 1]
    assert x.grad.tolist() == [0, 1, 2, 2, 1, 0]


def test_halves_round_to_even_and_the_step_gets_its_gradient():
    quantizer = ReLUQuantizer(2).eval()
    quantizer.log_scale.data.zero_()
    x = torch.tensor([-1.0, 0.5, 1.5, 2.5, 1.25, 7.0], requires_grad=True)
    y = quantizer(x)[0]
    y.sum().backward()
    assert y.tolist() == [0, 0, 2, 2, 1, 3]
    assert x.grad.tolist() == [0, 1, 1, 1, 1, 0]
    assert quantizer.log_scale.grad == 0 - 0.5 + 0.5 - 0.5 - 0.25 + 3


def test_the_step_is_calibrated_once_even_across_a_reload():
    x = torch.rand(1000, generator=torch.Generator().manual_seed(0)) * 100
    first, second = activation(8), activation(8)
    assert (first(x) - x).abs().max() < 0.2
    second.load_state_dict(first.state_dict())
    assert second(x * 5).max() < 101


def test_eight_bits_keep_bytes_exact():
    x = torch.arange(256.0).view(-1, 1) / 255
    for quantizer in (InputQuantizer(8), UnitQuantizer(8)):
        torch.testing.assert_close(quantizer(InputRange()(x))[0], x)


def test_features_share_a_range_unless_their_spans_differ():
    x = torch.rand(4000, 3, generator=torch.Generator().manual_seed(0))
    alike, unlike = InputRange(3), InputRange(3)
    alike(x * 7 - 2)
    assert alike.scale.unique().numel() == 1
    x = x * torch.tensor([1e4, 1e-2, 0.0]) + 5
    x[0, 0] = 1e9  # an outlier must not squeeze the rest
    y = unlike(x)
    torch.testing.assert_close(y[:, :2].median(0).values, torch.full((2,), 0.5), atol=0.03, rtol=0)
    assert y.isfinite().all()


@pytest.mark.parametrize("bits", [0, 9, 2.5, "4"])
def test_other_widths_are_refused(bits):
    with pytest.raises(LowbitError, match="1 to 8"):
        activation(bits)
