"""A PyTorch model's scores, always in float32."""

import numpy as np
import torch
from brevitas.quant_tensor import QuantTensor
from torch import Tensor, nn

from lowbit_bench.data.dataset import Dataset, Split
from lowbit_bench.recipes.batches import Feed
from lowbit_bench.recipes.devices import running_on


def predict(model: nn.Module, data: Dataset, split: Split, device: torch.device) -> np.ndarray:
    """The model's class scores for a split. Its device and mode are left as they were."""
    with running_on(model, device):
        return scores(model, Feed(data, split, device)).numpy()


@torch.no_grad()
def scores(model: nn.Module, feed: Feed) -> Tensor:
    """On the CPU, from a model that is on the feed's device."""
    was_training = model.training
    model.eval()
    try:
        return torch.cat([forward(model, batch.x).cpu() for batch in feed.in_order()])
    finally:
        model.train(was_training)


def forward(model: nn.Module, x: Tensor) -> Tensor:
    """The model's output as a plain float32 tensor."""
    output = model(x)
    return (output.value if isinstance(output, QuantTensor) else output).float()
