"""SimCLR, SogCLR and iSogCLR. Each takes the embeddings of two views, and the samples' rows."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


def similarities(first: Tensor, second: Tensor) -> Tensor:
    """Cosines of all 2B views. View k's partner is view k + B, or k - B."""
    views = functional.normalize(torch.cat([first, second]), dim=1)
    return views @ views.T


class SimCLR(nn.Module):
    """Cross-entropy of finding a view's partner in its batch (Chen et al., 2020)."""

    def __init__(self, temperature: float) -> None:
        super().__init__()
        self.temperature = temperature

    def forward(self, first: Tensor, second: Tensor, rows: Tensor) -> Tensor:
        logits = (similarities(first, second) / self.temperature).fill_diagonal_(-math.inf)
        partners = torch.arange(len(logits), device=logits.device).roll(len(first))
        return functional.cross_entropy(logits, partners)


class SogCLR(nn.Module):
    """Weights a sample's negatives by a moving average u of its mean exp(cosine / temperature),
    which stands in for a large batch (Yuan et al., 2022). The value can be negative.
    """

    log_u: Tensor  # as a logarithm, or low temperatures would overflow; -inf until first seen
    temperatures: Tensor

    def __init__(self, samples: int, temperature: float, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma
        self.register_buffer("log_u", torch.full((samples,), -math.inf))
        self.register_buffer("temperatures", torch.full((samples,), float(temperature)))

    def forward(self, first: Tensor, second: Tensor, rows: Tensor) -> Tensor:
        cosines = similarities(first, second).unflatten(0, (2, -1))  # view, sample, other view
        weights = self._weights(cosines.detach(), rows)
        return (weights * cosines).sum() / len(rows)

    def _weights(self, cosines: Tensor, rows: Tensor) -> Tensor:
        """What each cosine counts for: -1 for the partner, 0 for the view itself."""
        count = len(rows)
        logits = cosines / self.temperatures[rows, None]
        for own in logits.split(count, dim=2):  # the view itself and its partner are no negatives
            own.diagonal(dim1=1, dim2=2).fill_(-math.inf)
        peak = logits.amax(2)
        weights = logits.sub_(peak[..., None]).exp_()
        log_negatives = math.log(2 * (count - 1))
        log_u = self._averaged(peak + weights.sum(2).log() - log_negatives, rows)
        weights *= (peak - log_u - log_negatives).exp()[..., None]
        self._adapt(rows, log_u, weights, cosines)
        weights[0].diagonal(count).fill_(-1)
        weights[1].diagonal().fill_(-1)
        return weights

    def _averaged(self, log_mean: Tensor, rows: Tensor) -> Tensor:
        """Each view's log u. The mean of the two views' u is kept."""
        old = self.log_u[rows]
        gamma = torch.where(old.isneginf(), 1.0, self.gamma)
        log_u = torch.logaddexp(old + (1 - gamma).log(), log_mean + gamma.log())
        self.log_u[rows] = log_u.logsumexp(0) - math.log(2)
        return log_u

    def _adapt(self, rows: Tensor, log_u: Tensor, weights: Tensor, cosines: Tensor) -> None:
        """SogCLR's temperatures stay as they are."""


class ISogCLR(SogCLR):
    """SogCLR that learns each sample's temperature (Qiu et al., 2023). A temperature settles where
    the weights of the sample's negatives have a KL divergence of `rho` from even weights.
    """

    momentum: Tensor

    def __init__(
        self,
        samples: int,
        temperature: float,
        gamma: float,
        rho: float,
        eta: float,
        beta: float,
        bounds: tuple[float, float],
    ) -> None:
        super().__init__(samples, temperature, gamma)
        self.rho, self.eta, self.beta, self.bounds = rho, eta, beta, bounds
        self.register_buffer("momentum", torch.zeros(samples))

    def _adapt(self, rows: Tensor, log_u: Tensor, weights: Tensor, cosines: Tensor) -> None:
        temperatures = self.temperatures[rows]
        gradient = (log_u + self.rho - (weights * cosines).sum(2) / temperatures).mean(0)
        self.momentum[rows] = momentum = self.momentum[rows].lerp(gradient, self.beta)
        self.temperatures[rows] = (temperatures - self.eta * momentum).clamp(*self.bounds)
