"""Which quick ways to train a model's convolutions also give right results.

On a CPU, oneDNN gets some shapes wrong in silence. They were found by comparing with float64.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# A grey image and a flattened map keep the usual layout, and mixing the two slows the convolutions
# at both ends. Channels-last pays only if there are others between them.
_ENDS = 2


def has_convolutions(model: nn.Module) -> bool:
    return any(isinstance(layer, nn.Conv1d | nn.Conv2d) for layer in model.modules())


def allow_bfloat16(model: nn.Module, example: Tensor) -> bool:
    return _watched(model, example).bfloat16


def prefer_channels_last(model: nn.Module, example: Tensor) -> None:
    """Convolutions train faster in that layout."""
    deep = sum(isinstance(layer, nn.Conv2d) for layer in model.modules()) > _ENDS
    quicker = deep and _watched(model, example).channels_last
    set_layout(model, torch.channels_last if quicker else torch.contiguous_format)


def set_layout(model: nn.Module, layout: torch.memory_format) -> None:
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.to(memory_format=layout)


class _Watch(TorchFunctionMode):
    bfloat16 = channels_last = True

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func in (Tensor.view, Tensor.view_as) and args[0].ndim == 4:
            # A new shape needs the usual layout. Autograd itself makes views of the same shape.
            self.channels_last &= result.shape == args[0].shape
        elif func in (torch.conv1d, torch.conv2d) and result.device.type == "cpu":
            self._convolved(result, *args, **kwargs or {})
        return result

    def _convolved(
        self,
        output: Tensor,
        input: Tensor,
        weight: Tensor,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> None:
        strides = np.ravel(stride)
        # A row with room for one step only: wrong outputs, or weight gradients from stale memory.
        if strides[-1] > 1 and (input.shape[-1] < strides[-1] or output.shape[-1] == 1):
            self.bfloat16 = self.channels_last = False
        if np.max(dilation) > 1:  # wrong weight gradients
            self.bfloat16 = False
        # A write past a buffer, with fewer inputs than a vector has lanes:
        # https://github.com/uxlfoundation/oneDNN/issues/6035
        if weight.shape[2:] == (1, 1) and strides.max() > 1 and weight.shape[1] < 16:
            self.channels_last = False


@torch.no_grad()
def _watched(model: nn.Module, example: Tensor) -> _Watch:
    was_training = model.training
    with _Watch() as watch:
        model.eval()(example)
    model.train(was_training)
    return watch
