"""A classifier seen as an encoder: its features are what its last linear layer reads."""

from typing import Any

import numpy as np
import torch
from brevitas.quant_tensor import QuantTensor
from torch import Tensor, nn

from lowbit_bench.data import mapped
from lowbit_bench.data.dataset import Dataset, Split
from lowbit_bench.errors import LowbitError
from lowbit_bench.models.masks import clone
from lowbit_bench.recipes.batches import Feed
from lowbit_bench.recipes.evaluation import forward, scores


class Encoder(nn.Module):
    """Shares the model's layers, and leaves its structure alone: it still lowers as it did."""

    def __init__(self, model: nn.Module, head_name: str) -> None:
        super().__init__()
        self.model, self.head_name, self.training = model, head_name, model.training

    @property
    def head(self) -> Any:
        return self.model.get_submodule(self.head_name)

    def forward(self, x: Tensor) -> Tensor:
        read = []
        with self.head.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0])):
            self.model(x)
        return _plain(read[-1])


@torch.no_grad()
def as_encoder(model: nn.Module, x: Tensor) -> Encoder:
    """Finds the linear layer that gives the model's scores, by running a copy on `x`."""
    trial, calls = clone(model).train(), []  # in eval mode, a new batch-norm would go unnoticed
    for name, layer in trial.named_modules():
        if isinstance(layer, nn.Linear) and layer.bias is not None:
            layer.register_forward_hook(lambda _, x, y, name=name: calls.append((name, _plain(y))))
    output = forward(trial, x)
    for name, y in calls[-1:]:
        forms = (y, y.softmax(-1), y.log_softmax(-1))
        if y.shape == output.shape and any(torch.allclose(form, output) for form in forms):
            return Encoder(model, name)
    raise LowbitError("Contrastive needs a model that ends in a linear layer with a bias.")


def features(
    encoder: Encoder, data: Dataset, split: Split, rows: np.ndarray, device: torch.device
) -> Tensor:
    """Of some rows of a split, read in pieces since it may be larger than memory."""
    pieces = (rows[some] for some in mapped.slices(len(rows), split.x[0].nbytes))
    feeds = (Feed(data, Split(split.x[piece], split.y[piece]), device) for piece in pieces)
    return torch.cat([scores(encoder, feed) for feed in feeds]).to(device)


def _plain(x: Any) -> Tensor:
    return x.value if isinstance(x, QuantTensor) else x
