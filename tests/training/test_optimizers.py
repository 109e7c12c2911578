"""Orthogonal steps."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import lowbit_bench as lb
from lowbit_bench.recipes import optimizers


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 80), st.integers(1, 80), st.sampled_from([1e-8, 1.0, 1e4]))
def test_an_orthogonal_step_goes_downhill_whatever_the_shape_and_scale(rows, columns, scale):
    gradient = torch.randn(rows, columns, generator=torch.Generator().manual_seed(rows))
    step = optimizers.orthonormal(gradient * scale)
    assert (step * gradient).sum(1).min() > 0 and step.norm(dim=1).max() <= 1 + 1e-4
    torch.testing.assert_close(step, optimizers.orthonormal(gradient), atol=1e-3, rtol=1e-3)


def test_undamped_it_is_gram_schmidt(monkeypatch):
    monkeypatch.setattr(optimizers, "_DAMPING", 0.0)
    matrix = torch.randn(12, 40, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    q, r = torch.linalg.qr(matrix.T)
    torch.testing.assert_close(optimizers.orthonormal(matrix), (q * r.diagonal().sign()).T)
    assert not optimizers.orthonormal(torch.zeros(3, 5)).any()


def test_each_trained_parameter_moves_and_a_frozen_one_does_not():
    model = lb.models.mobilenet(width=0.125, weight_bits=4).train()
    model.conv3.weight.requires_grad_(False)
    before = {name: p.detach().clone() for name, p in model.named_parameters()}
    optimizer = optimizers.Orthogonal(model, classes=10, lr=1e-2, weight_decay=0.1)
    model(torch.rand(8, 3, 16, 16)).square().sum().backward()
    optimizer.step()
    still = [name for name, p in model.named_parameters() if torch.equal(p, before[name])]
    assert still == ["conv3.weight"]
    assert "momentum" in optimizer.state[model.conv1.weight]
    assert all("exp_avg" in optimizer.state[m.weight] for m in (model.conv2, model.classifier))


def test_a_step_with_an_overflow_in_half_precision_is_skipped():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2))
    before = model[0].weight.detach().clone()
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(model(torch.ones(4)).sum() * torch.inf).backward()
    scaler.step(optimizers.Orthogonal(model, classes=2, lr=1e-2, weight_decay=0))
    assert torch.equal(model[0].weight, before)
