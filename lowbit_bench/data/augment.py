"""Augmentation of whole batches on the training device, from torch's random generator."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import TYPE_CHECKING

from lowbit_bench.errors import LowbitError

if TYPE_CHECKING:
    import torch

Step = Callable[["torch.Tensor"], "torch.Tensor"]
Augment = Step | Sequence[Step] | None


@dataclass(frozen=True)
class Crop:
    """Shifts each image by up to `padding` pixels each way, mirroring it at the edges."""

    padding: int = 4

    def __call__(self, x: "torch.Tensor") -> "torch.Tensor":
        import torch

        count, _, height, width = x.shape
        padded = torch.nn.functional.pad(x, [self.padding] * 4, mode="reflect")
        windows = padded.unfold(2, height, 1).unfold(3, width, 1)  # a view of every shift
        top, left = torch.randint(2 * self.padding + 1, (2, count), device=x.device)
        return windows[torch.arange(count, device=x.device), :, top, left]


@dataclass(frozen=True)
class Flip:
    """Mirrors half of the images left to right. It does not suit digits or text."""

    def __call__(self, x: "torch.Tensor") -> "torch.Tensor":
        import torch

        flipped = torch.rand(len(x), 1, 1, 1, device=x.device) < 0.5
        return torch.where(flipped, x.flip(3), x)


@dataclass(frozen=True)
class Chain:
    steps: tuple[Step, ...]

    def __call__(self, x: "torch.Tensor") -> "torch.Tensor":
        for step in self.steps:
            x = step(x)
        return x

    def describe(self) -> list[str]:
        """Text that is the same in every process, and changes when a step does."""
        return [_describe(step) for step in self.steps]


def chain(augment: Augment, shape: tuple[int, ...]) -> Chain | None:
    """A loader's `augment=` as one callable, checked against the shape of a sample."""
    if augment is None:
        return None
    steps = tuple(augment) if isinstance(augment, list | tuple) else (augment,)
    checked = []
    for step in steps:
        if not callable(step) or isinstance(step, type):
            raise LowbitError(f"augment takes steps such as Crop(4) and Flip(), got {step!r}.")
        if isinstance(step, Crop | Flip) and len(shape) != 3:
            raise LowbitError(f"{step} needs samples of (channels, height, width), got {shape}.")
        if isinstance(step, Crop) and step.padding not in range(min(shape[1:])):
            raise LowbitError(f"{step} needs a whole padding from 0 to {min(shape[1:]) - 1}.")
        checked.append(step)
    return Chain(tuple(checked)) if checked else None


def _describe(value: object) -> str:
    if isinstance(value, CodeType):
        return repr([value.co_code, value.co_names, *map(_describe, value.co_consts)])
    if isinstance(value, frozenset):
        return repr(sorted(map(repr, value)))
    if inspect.isfunction(value):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        text = repr([_describe(value.__code__), value.__defaults__, captured])
    elif type(value).__repr__ is object.__repr__:
        text = repr([type(value).__qualname__, getattr(value, "__dict__", None)])
    else:
        text = repr(value)
    return re.sub(r" at 0x[0-9a-f]+", "", text)
