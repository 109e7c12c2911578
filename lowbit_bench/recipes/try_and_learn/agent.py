"""The agent of one layer, its reward, and the estimate of the reward's gradient."""

import math

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli
from torch.nn import functional

_SMALL_FILTER = 16  # weights; such filters go straight to the dense layers
_MOST_WEIGHTS = 256  # a longer filter is read as this many norms, to keep agents cheap
_CHANNELS, _HIDDEN = 4, 32
_MOST_FEATURES = (32, 8)  # rows and columns that reach the dense layers


class Agent(nn.Module):
    """Reads a layer's filters as an N x M matrix, and gives the logit of keeping each."""

    def __init__(self, filters: Tensor, keep: float) -> None:
        """It starts out keeping every filter with probability `keep`."""
        super().__init__()
        self.reader = nn.Sequential()
        for stage in range(4 if filters.shape[1] > _SMALL_FILTER else 0):
            conv = nn.Conv2d(_CHANNELS if stage else 1, _CHANNELS, 7, padding=3)
            self.reader.extend([conv, nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()])
        self.to(filters.device)
        self.hidden = nn.Linear(len(self._features(filters)), _HIDDEN, device=filters.device)
        self.head = nn.Linear(_HIDDEN, len(filters), device=filters.device)
        nn.init.zeros_(self.head.weight)
        nn.init.constant_(self.head.bias, math.log(keep / (1 - keep)))

    def forward(self, filters: Tensor) -> Tensor:
        return self.head(self.hidden(self._features(filters)).tanh())

    def _features(self, filters: Tensor) -> Tensor:
        if filters.shape[1] > _MOST_WEIGHTS:
            filters = functional.adaptive_avg_pool1d(filters.square(), _MOST_WEIGHTS).sqrt()
        seen = self.reader(filters[None] / filters.square().mean().sqrt().clamp(min=1e-12))
        if self.reader:
            rows, columns = map(min, seen.shape[1:], _MOST_FEATURES)
            seen = functional.adaptive_avg_pool2d(seen, (rows, columns))
        # At unit length, one learning rate suits layers of any size.
        return functional.normalize(seen.flatten(), dim=0)


def reward(drop: Tensor, bound: float, filters: int, kept: Tensor) -> Tensor:
    """(b - drop) / b * ln(N / C), with the drop and its bound in percentage points."""
    return (bound - drop) / bound * torch.log(filters / kept)


def points_at_stake(drop: Tensor, bound: float, keep: Tensor, importance: Tensor) -> Tensor:
    """What the loss of each filter would add to the drop, which is put down to the missing
    filters in proportion to their `importance`."""
    # A drop near zero is mostly noise, and would make all filters look equally useless.
    blamed = drop.clamp(min=bound / 4)
    return blamed * importance / ((1 - keep) * importance).sum().clamp(min=1e-30)


def draw_masks(logits: Tensor, count: int) -> Tensor:
    """`count` rows of ones and zeros. A row that would keep nothing keeps the likeliest filter."""
    masks = torch.bernoulli(logits.detach().sigmoid().expand(count, -1))
    return masks.index_add_(1, logits.argmax()[None], 1 - masks.amax(1, keepdim=True))


def policy_loss(logits: Tensor, masks: Tensor, rewards: Tensor) -> Tensor:
    """Minus the sum of standardised reward times log-probability: REINFORCE, as a loss."""
    standardised = (rewards - rewards.mean()) / (rewards.std(correction=0) + 1e-6)
    return -(standardised * Bernoulli(logits=logits).log_prob(masks).sum(1)).sum()
