import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import lowbit_bench as lb
from lowbit_bench.recipes.contrastive.pretraining import NormalisedViews
from lowbit_bench.recipes.contrastive.views import Views

NOTHING = {"min_area": 1, "jitter": 0, "grey": 0, "flip": 0}
LUMA = torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)


def only(x, **options):
    torch.manual_seed(0)
    return Views(**NOTHING | options)(x)


@given(st.integers(1, 4), st.integers(1, 12), st.integers(1, 12), st.floats(0, 1))
@settings(derandomize=True, deadline=None, max_examples=30)
def test_any_image_keeps_its_shape_and_range(channels, height, width, amount):
    torch.manual_seed(0)
    x = torch.rand(5, channels, height, width)
    before = x.clone()
    views = Views(min_area=amount, jitter=amount, grey=amount)(x)
    assert views.shape == x.shape and views.min() >= 0 and views.max() <= 1
    assert torch.equal(x, before)


def test_each_step_alone():
    x = torch.rand(4, 3, 8, 6, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(only(x), x)
    torch.testing.assert_close(only(x, flip=1), x.flip(3))
    torch.testing.assert_close(only(x, grey=1), (x * LUMA).sum(1, keepdim=True).expand_as(x))


def test_crops_lie_inside_and_cover_the_stated_areas_and_aspects():
    height, width = 30, 36
    down, across = ((torch.arange(size) + 0.5) / size for size in (height, width))
    places = torch.stack(torch.broadcast_tensors(across, down[:, None]))  # pixels name their place
    views = only(places.expand(2000, -1, -1, -1), min_area=0.2, flip=0.5)
    wide = (views[:, 0, 0, -2] - views[:, 0, 0, 1]) * width / (width - 3)
    high = (views[:, 1, -2, 0] - views[:, 1, 1, 0]) * height / (height - 3)
    area, aspect = wide.abs() * high, wide.abs() / high
    assert [area.min(), area.max()] == pytest.approx([0.2, 1], abs=0.02)
    assert [aspect.min(), aspect.max()] == pytest.approx([3 / 4, 4 / 3], abs=0.01)
    assert (wide < 0).float().mean() == pytest.approx(0.5, abs=0.04)
    centres = views[:, 1, 1:-1].mean((1, 2))
    assert [(centres - high / 2).min(), (centres + high / 2).max()] == pytest.approx(
        [0, 1], abs=0.01
    )


def test_jitter_has_the_stated_share_and_strength():
    grey = only(torch.full((2000, 3, 2, 2), 0.5), jitter=0.5)[:, :, 0, 0]
    assert (grey.std(1) < 1e-5).all()
    assert [grey.min(), grey.max()] == pytest.approx([0.3, 0.7], abs=0.01)
    assert ((grey[:, 0] - 0.5).abs() < 1e-5).float().mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("scale", [np.uint8(1), 0.01])
def test_colours_change_before_the_normalisation(scale):
    x = np.random.default_rng(0).integers(0, 256, (20, 3, 4, 4), np.uint8) * scale
    data = lb.data.arrays(x, np.arange(20) % 2, normalize=([0.1, 0.5, 0.9], [0.2, 0.4, 0.3]))
    raw = torch.tensor(data.train.x)
    views = NormalisedViews(Views(**NOTHING | {"grey": 1}), data)(data.normalize(raw))
    grey = (raw * LUMA).sum(1, keepdim=True).repeat(2, 3, 1, 1)
    torch.testing.assert_close(views, data.normalize(grey))


def test_bad_options_are_named():
    with pytest.raises(lb.LowbitError, match="jitter must be from 0 to 1; got 2"):
        Views(jitter=2)
