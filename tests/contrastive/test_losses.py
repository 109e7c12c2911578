"""The losses and LARS, against LibAUC 2.0.1 and against their definitions."""

import copy
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from lowbit_bench.recipes.contrastive.lars import LARS
from lowbit_bench.recipes.contrastive.losses import ISogCLR, SimCLR, SogCLR

SAMPLES = 48
BOUNDS = (0.05, 0.7)
PUBLISHED = {"gamma": 0.9, "rho": 0.4, "eta": 0.03, "beta": 0.5}
ORACLE_DEFAULTS = {"gamma": 0.9, "rho": 0.3, "eta": 0.01, "beta": 0.9}


def libauc(part):
    return pytest.importorskip(f"libauc.{part}", reason="pip install --no-deps libauc==2.0.1")


def oracle(temperature, **options):
    return libauc("losses").GCLoss_v1(SAMPLES, temperature, device="cpu", **options)


def embeddings(count, seed=0):
    """Of two views that resemble each other."""
    noise = torch.randn(3, count, 16, generator=torch.Generator().manual_seed(seed))
    return (noise[0] + noise[1:]).requires_grad_()


def value_and_gradient(loss, views, rows):
    value = loss(*views, rows)
    return value, *torch.autograd.grad(value, views)


@pytest.fixture
def dtype(request):
    torch.set_default_dtype(request.param)
    yield
    torch.set_default_dtype(torch.float32)


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize(
    ("temperature", "options", "batch", "dtype"),
    [
        (0.5, PUBLISHED, 16, torch.float32),
        (0.1, ORACLE_DEFAULTS, 8, torch.float32),
        (0.2, PUBLISHED | {"gamma": 1.0}, 48, torch.float32),
        # Steps this large meet both bounds, and magnify float32's rounding past 1e-5.
        (0.9, {"gamma": 0.3, "rho": 2.0, "eta": 0.1, "beta": 0.5}, 4, torch.float64),
    ],
    indirect=["dtype"],
)
def test_200_steps_match_libauc(learned, temperature, options, batch, dtype):
    theirs = oracle(temperature, enable_isogclr=learned, **options)
    ours = ISogCLR(SAMPLES, temperature, bounds=BOUNDS, **options)
    ours = ours if learned else SogCLR(SAMPLES, temperature, options["gamma"])
    torch.manual_seed(0)
    order = torch.cat([torch.randperm(SAMPLES) for _ in range(200)])
    for step, rows in enumerate(order.split(batch)[:200]):
        views = embeddings(batch, step)
        assert_close(value_and_gradient(ours, views, rows), value_and_gradient(theirs, views, rows))
        # At a temperature of 0.05, log u magnifies the temperature's rounding 400 times.
        assert torch.allclose(ours.log_u[rows], theirs.u[rows, 0].log(), atol=1e-4)
        if learned:
            assert_close(ours.temperatures, theirs.learnable_tau[:, 0])
    assert (ours.temperatures != temperature).all() == learned


def test_lars_matches_libauc():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Linear(3, 3), nn.Linear(3, 3))
    nn.init.zeros_(model[2].weight)
    twin = copy.deepcopy(model)
    ours = LARS(model.parameters(), lr=1.2, weight_decay=1e-2)
    theirs = libauc("optimizers").SogCLR(twin.parameters(), 1.2, weight_decay=1e-2, mode="lars")
    pairs = list(zip(model.parameters(), twin.parameters(), strict=True))
    for step in range(200):
        for mine, other in pairs[:-1]:  # the last has no gradient
            mine.grad = torch.randn_like(mine) * 0.01 * (step % 7)
            other.grad = mine.grad.clone()
        for optimizer in (ours, theirs):
            optimizer.param_groups[0]["lr"] = 1.2 * (1 - step / 200)
            optimizer.step()
    assert_close(model.state_dict(), twin.state_dict())


@given(st.integers(2, 6), st.floats(0.05, 2), st.integers(0, 99))
@settings(derandomize=True, deadline=None, max_examples=20)
def test_simclr_follows_its_definition(count, temperature, seed):
    views = embeddings(count, seed).detach()
    z, terms = F.normalize(views.flatten(0, 1)).double(), []
    for i, anchor in enumerate(z):
        powers = [math.exp(anchor @ other / temperature) for other in z]
        terms.append(-math.log(powers[i - count] / sum(powers[:i] + powers[i + 1 :])))
    assert SimCLR(temperature)(*views, None) == pytest.approx(sum(terms) / len(z), abs=1e-5)


@given(st.integers(2, 6), st.floats(0.005, 2), st.integers(0, 99))
@settings(derandomize=True, deadline=None, max_examples=20)
def test_the_temperature_gradient_is_rho_less_a_divergence(count, temperature, seed):
    loss = ISogCLR(count, temperature, 1.0, 0.4, 0.0, 1.0, BOUNDS).double()
    views = embeddings(count, seed).double()
    loss(*views, torch.arange(count))
    z = F.normalize(views.detach(), dim=2)
    shares = (z[:, 0] @ z[:, 1:].flatten(0, 1).T / temperature).softmax(1)
    divergence = torch.xlogy(shares, shares * shares.shape[1]).sum(1).mean()
    assert loss.momentum[0].item() == pytest.approx(0.4 - divergence.item(), abs=1e-5)


# Where we differ from LibAUC on purpose.


def test_a_first_visit_counts_for_each_sample_not_each_batch():
    ours, theirs, fresh = SogCLR(SAMPLES, 0.5, 0.1), oracle(0.5, gamma=0.1), SogCLR(SAMPLES, 0.5, 1)
    for loss in (ours, theirs, fresh):
        for rows in ([0, 1], [1, 2]):
            loss(*embeddings(2), torch.tensor(rows))
    assert_close(ours.log_u[2], fresh.log_u[2])
    assert_close(theirs.u[2, 0], 0.1 * fresh.log_u[2].exp())


def test_low_temperatures_neither_overflow_nor_lose_their_negatives():
    alike, rows = embeddings(8) + 5, torch.arange(8)
    assert oracle(0.01)(*alike, rows).isnan()
    assert all(t.isfinite().all() for t in value_and_gradient(SogCLR(8, 0.01, 0.9), alike, rows))
    opposite = torch.tensor([[1.0, 0], [-1, 0]])  # u is exp(-50), which LibAUC raises to 1e-8
    assert SogCLR(2, 0.02, 0.9)(opposite, opposite, rows[:2]) == pytest.approx(-4)
    assert oracle(0.02)(opposite, opposite, rows[:2]) == pytest.approx(-2)


def test_the_state_holds_no_autograd_history_and_is_all_saved():
    ours, restored = (ISogCLR(SAMPLES, 0.5, bounds=BOUNDS, **PUBLISHED) for _ in range(2))
    theirs, rows = oracle(0.5, enable_isogclr=True), torch.arange(8)
    for loss in (ours, theirs):
        loss(*embeddings(8), rows)
    assert theirs.learnable_tau.grad_fn and not theirs.state_dict()
    assert not any(state.requires_grad for state in ours.buffers())
    restored.load_state_dict(ours.state_dict())
    assert restored(*embeddings(8, 1), rows) == ours(*embeddings(8, 1), rows)
    assert torch.equal(restored.temperatures, ours.temperatures)
