"""The precision and layout that training picks, against float64, where oneDNN has faults."""

from unittest.mock import patch

import pytest
import torch
from brevitas import nn as qnn
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from torch import nn

import lowbit_bench as lb
from lowbit_bench.models.masks import clone
from lowbit_bench.recipes import convolutions
from lowbit_bench.recipes.convolutions import allow_bfloat16, prefer_channels_last, set_layout
from lowbit_bench.recipes.devices import training_dtype


def pairs(*values):
    return st.tuples(st.sampled_from(values), st.sampled_from(values))


def step(layer, x, dtype):
    x = x.clone().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        y = layer(x)
    y.to(x.dtype).square().sum().backward()
    return y, x.grad, layer.weight.grad


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    inputs=st.sampled_from([1, 4, 12, 24]),
    size=pairs(1, 2, 3, 5, 8, 28),
    kernel=pairs(1, 2, 3, 5),
    stride=pairs(1, 2, 3),
    padding=pairs(0, 1, 2),
    dilation=st.sampled_from([1, 1, 1, 2]),
)
@example(inputs=4, size=(8, 8), kernel=(1, 1), stride=(2, 2), padding=(0, 0), dilation=1)
@example(inputs=24, size=(1, 1), kernel=(3, 3), stride=(2, 2), padding=(1, 1), dilation=1)
@example(inputs=1, size=(14, 4), kernel=(3, 3), stride=(1, 2), padding=(0, 0), dilation=1)
@example(inputs=40, size=(28, 28), kernel=(2, 2), stride=(1, 1), padding=(0, 2), dilation=2)
def test_outputs_and_gradients_are_right(inputs, size, kernel, stride, padding, dilation):
    sides = zip(size, kernel, padding, strict=True)
    assume(all(n + 2 * p > dilation * (k - 1) and p <= dilation * (k - 1) for n, k, p in sides))
    torch.manual_seed(0)
    layer = nn.Conv2d(inputs, 8, kernel, stride, padding, dilation)
    exact, x = clone(layer).double(), torch.randn(16, inputs, *size)
    set_layout(layer, torch.channels_last)  # as before pruning, after which it may have to leave
    with patch.object(convolutions, "_ENDS", 0):
        prefer_channels_last(layer, x)
    found = step(layer, x, training_dtype(layer, x))
    for ours, right in zip(found, step(exact, x.double(), torch.float64), strict=True):
        assert (ours - right).abs().max() <= 0.03 * right.abs().max()


@pytest.mark.parametrize(("side", "quick"), [(32, True), (8, False)])
def test_only_a_model_that_runs_out_of_columns_is_slowed(side, quick):
    model, x = lb.models.convnet(width=0.125), torch.rand(2, 3, side, side)
    prefer_channels_last(model, x)
    assert allow_bfloat16(model, x) == quick
    assert model.conv2.weight.is_contiguous(memory_format=torch.channels_last) == quick
    assert model.training


@pytest.mark.parametrize("depth", [2, 3])
def test_a_shallow_model_keeps_the_usual_layout(depth):
    model = nn.Sequential(*(nn.Conv2d(4, 4, 3) for _ in range(depth)))
    prefer_channels_last(model, torch.rand(2, 4, 8, 8))
    assert model[1].weight.is_contiguous() == (depth == 2)


@pytest.mark.parametrize("dilation", [1, 2])
def test_convolutions_of_brevitas_tensors_are_seen(dilation):
    model = nn.Sequential(
        qnn.QuantIdentity(return_quant_tensor=True),
        qnn.QuantConv2d(3, 4, 3, dilation=dilation, bias=False, return_quant_tensor=True),
    )
    assert allow_bfloat16(model, torch.rand(2, 3, 8, 8)) == (dilation == 1)
