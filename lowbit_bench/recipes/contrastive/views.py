"""SimCLR's random views, made for a whole batch on its device from torch's random generator."""

import math
from dataclasses import dataclass
from numbers import Real

import torch
from torch import Tensor
from torch.nn import functional

from lowbit_bench.errors import LowbitError

_CROP_TRIES = 11  # the last is the whole image
_JITTERED_SHARE = 0.8
_MAX_LOG_ASPECT = math.log(4 / 3)
# Rows: luma, then two axes of chroma.
_TO_YIQ = torch.tensor([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_FROM_YIQ = _TO_YIQ.inverse()


@dataclass(frozen=True, kw_only=True)
class Views:
    """A resized crop, a flip, colour jitter and grey, for images with values from 0 to 1."""

    min_area: float = 0.08  # the least share of the image in a crop
    jitter: float = 0.5  # at 1: brightness, contrast and saturation +-80%, hue +-0.2 turns
    grey: float = 0.2  # the share of views without colour
    flip: float = 0.5  # the share that is mirrored; 0 for digits and text

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, Real) or not 0 <= float(value) <= 1:
                raise LowbitError(f"Views: {name} must be from 0 to 1; got {value!r}.")

    def __call__(self, x: Tensor) -> Tensor:
        return self._recoloured(self._cropped(x))

    def _cropped(self, x: Tensor) -> Tensor:
        count, _, height, width = x.shape
        sides = self._crop_sides(x)
        centres = (1 - sides) * _uniform(x, -1, 1, 2, count)
        sides[0] *= torch.where(_uniform(x, 0, 1, count) < self.flip, -1, 1)
        across, down = (
            centres[axis, :, None] + sides[axis, :, None] * _pixel_centres(x, size)
            for axis, size in enumerate((width, height))
        )
        grid = torch.stack(torch.broadcast_tensors(across[:, None], down[..., None]), dim=3)
        return functional.grid_sample(x, grid, padding_mode="border", align_corners=False)

    def _crop_sides(self, x: Tensor) -> Tensor:
        """Widths and heights as shares of the image's: the first try that fits, else all of it."""
        count = len(x)
        area = _uniform(x, self.min_area, 1, count, _CROP_TRIES)
        aspect = _uniform(x, -_MAX_LOG_ASPECT, _MAX_LOG_ASPECT, count, _CROP_TRIES).exp()
        tries = torch.stack([area * aspect, area / aspect]).sqrt()
        tries[..., -1] = 1
        first = (tries <= 1).all(0).byte().argmax(1)
        return tries[:, torch.arange(count, device=x.device), first]

    def _recoloured(self, x: Tensor) -> Tensor:
        """Each of the colour changes is linear, so together they are one matrix for each image."""
        count, channels = x.shape[:2]
        amount = self.jitter * (_uniform(x, 0, 1, count) < _JITTERED_SHARE)
        brightness, contrast, saturation = 1 + amount * _uniform(x, -0.8, 0.8, 3, count)
        pixels = x.flatten(2)
        if channels == 3:
            saturation = saturation * (_uniform(x, 0, 1, count) >= self.grey)
            matrix = _colour_matrix(saturation, hue=amount * _uniform(x, -0.2, 0.2, count))
            mean = pixels.mean(2) @ _TO_YIQ[0].to(x)
        else:
            matrix, mean = torch.eye(channels).to(x), pixels.mean((1, 2))
        offset = (brightness * (1 - contrast) * mean)[:, None, None]
        matrix = (brightness * contrast)[:, None, None] * matrix
        return torch.baddbmm(offset, matrix, pixels).clamp_(0, 1).view_as(x)


def _colour_matrix(saturation: Tensor, hue: Tensor) -> Tensor:
    """Keeps the luma; scales the chroma, and rotates it by `hue` turns."""
    cos, sin = saturation * (math.tau * hue).cos(), saturation * (math.tau * hue).sin()
    one, zero = torch.ones_like(cos), torch.zeros_like(cos)
    in_yiq = torch.stack([one, zero, zero, zero, cos, -sin, zero, sin, cos], 1).view(-1, 3, 3)
    return _FROM_YIQ.to(hue) @ in_yiq @ _TO_YIQ.to(hue)


def _pixel_centres(like: Tensor, size: int) -> Tensor:
    return (2 * torch.arange(size, device=like.device) + 1) / size - 1


def _uniform(like: Tensor, low: float, high: float, *shape: int) -> Tensor:
    return like.new_empty(shape).uniform_(low, high)
