"""Sets quantiser ranges and batch-norm statistics from training data, without gradients."""

import math
from itertools import islice

import torch
from brevitas.proxy.runtime_quant import ActQuantProxyFromInjectorBase
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from lowbit_bench.errors import LowbitError
from lowbit_bench.models.calibration import Calibrated
from lowbit_bench.recipes.batches import Feed
from lowbit_bench.recipes.evaluation import forward

_RANGE_VALUES = 2**19  # input values in the batch that ranges are taken from
_NORM_SAMPLES, _NORM_BATCH_SIZE = 4096, 128


def calibrate(model: nn.Module, train: Feed) -> None:
    """For a model that will not be trained. Each quantiser sees what those before it have made."""
    model.eval()
    for module in model.modules():
        if isinstance(module, ActQuantProxyFromInjectorBase | Calibrated):
            module.train()
    calibrate_ranges(model, train)
    refresh_batch_norm(model, train, _NORM_BATCH_SIZE)


@torch.no_grad()
def calibrate_ranges(model: nn.Module, train: Feed) -> None:
    """Shows one large batch to the model, from which its layers in training mode calibrate."""
    size = min(8192, max(16, _RANGE_VALUES // math.prod(train.split.x.shape[1:])))
    batch = next(train.shuffled(size))
    found, classes = forward(model, batch.x).shape[1:], len(train.data.classes)
    if found != (classes, *batch.y.shape[1:]):
        masks = f" and masks of {tuple(batch.y.shape[1:])}" if batch.y.ndim > 1 else ""
        raise LowbitError(
            f"The model gives scores of shape {tuple(found)} for one sample, "
            f"but {train.data.name} has {classes} classes{masks}."
        )


@torch.no_grad()
def refresh_batch_norm(model: nn.Module, train: Feed, batch_size: int) -> None:
    """Takes the statistics anew, as evaluation will meet them: from the final weights, in
    float32, without dropout or augmentation. Leaves the model in eval mode."""
    model.eval()
    norms = {m: m.momentum for m in model.modules() if isinstance(m, _BatchNorm)}
    if not norms:
        return
    for norm in norms:
        norm.reset_running_stats()
        norm.momentum = None  # a plain average
        norm.train()
    for batch in islice(train.shuffled(batch_size), math.ceil(_NORM_SAMPLES / batch_size)):
        model(batch.x)
    for norm, momentum in norms.items():
        norm.momentum = momentum
        norm.eval()
