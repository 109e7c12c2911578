"""What frozen features are worth: a linear head, nearest neighbours and a 2-D picture."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lowbit_bench.models.masks import zero_masked_weights
from lowbit_bench.recipes.base import Job
from lowbit_bench.recipes.contrastive.encoder import Encoder, features
from lowbit_bench.recipes.optimizers import warm_cosine

_BANK = 2_000  # labelled samples that the neighbours come from
_NEIGHBOURS = 20
_VOTE_TEMPERATURE = 0.1
_PENALTY = 10.0  # on the head's squared weights, against the loss summed over the samples
_HEAD_STEPS, _HEAD_BATCH, _HEAD_RATE = 300, 512, 0.03


def share_of_rows(y: np.ndarray, share: float) -> np.ndarray:
    """That share of each class, and at least one. A larger share holds every smaller one."""
    order = np.random.RandomState(0).permutation(len(y))
    order = order[np.argsort(y[order], kind="stable")]
    classes = np.split(order, np.flatnonzero(np.diff(y[order])) + 1)
    return np.sort(np.concatenate([rows[: max(1, round(share * len(rows)))] for rows in classes]))


class Neighbours(nn.Module):
    """Class scores from the votes of the nearest training samples, by cosine."""

    def __init__(self, encoder: Encoder, job: Job) -> None:
        super().__init__()
        train = job.data.train
        rows = share_of_rows(train.y, _BANK / len(train))
        bank = features(encoder, job.data, train, rows, job.device)
        self.encoder, self.training = encoder, encoder.training
        self.centre = bank.mean(0)
        self.bank = functional.normalize(bank - self.centre)
        self.labels = torch.tensor(train.y[rows], device=job.device)
        self.classes = len(job.data.classes)

    def forward(self, x: Tensor) -> Tensor:
        cosines = functional.normalize(self.encoder(x) - self.centre) @ self.bank.T
        nearest, places = cosines.topk(min(_NEIGHBOURS, len(self.bank)))
        votes = (nearest / _VOTE_TEMPERATURE).exp()
        return votes.new_zeros(len(x), self.classes).scatter_add_(1, self.labels[places], votes)


def fit_head(head: nn.Linear, x: Tensor, y: Tensor) -> float:
    """Fits a float or quantised layer to features `x`. Returns its cross-entropy on them."""
    centre = x.mean(0)
    x = x - centre
    spread = x.square().mean().sqrt().clamp(min=1e-6)
    weight, bias = _logistic_regression(x / spread, y, head.out_features)
    with torch.no_grad():
        head.weight.copy_(weight / spread)
    if hasattr(head, "quant_weight") or hasattr(head, "weight_mask"):
        _tune_through_quantiser(head, bias, x, y, spread)
    with torch.no_grad():
        weight = _effective_weight(head)
        head.bias.copy_(bias - weight @ centre)
        return functional.cross_entropy(functional.linear(x, weight, bias), y).item()


def _logistic_regression(x: Tensor, y: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    # Searching in whitened coordinates finds the same optimum in far fewer steps.
    variances, axes = torch.linalg.eigh(x.T @ x / len(x))
    whiten = axes / (variances.clamp(min=0) + classes * _PENALTY / len(x)).sqrt()
    white = x.new_zeros(classes, x.shape[1], requires_grad=True)
    bias = x.new_zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [white, bias], max_iter=100, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        weight = white @ whiten.T
        loss = functional.cross_entropy(functional.linear(x, weight, bias), y)
        loss = loss + _penalty(weight, len(x))
        loss.backward()
        return loss.detach()

    optimizer.step(objective)
    return white.detach() @ whiten.T, bias


def _tune_through_quantiser(
    head: nn.Linear, bias: Tensor, x: Tensor, y: Tensor, spread: Tensor
) -> None:
    rate = _HEAD_RATE * head.weight.detach().square().mean().sqrt().item()
    groups = [{"params": head.parameters(), "lr": rate}, {"params": [bias]}]
    optimizer = torch.optim.Adam(groups, lr=_HEAD_RATE, fused=True)  # type: ignore[arg-type]
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: warm_cosine(n / _HEAD_STEPS))
    for rows in torch.randint(len(x), (_HEAD_STEPS, _HEAD_BATCH), device=x.device):
        weight = _effective_weight(head)
        loss = functional.cross_entropy(functional.linear(x[rows], weight, bias), y[rows])
        optimizer.zero_grad()
        (loss + _penalty(weight * spread, len(x))).backward()
        optimizer.step()
        schedule.step()
        zero_masked_weights([head])


def _penalty(weight: Tensor, samples: int) -> Tensor:
    return weight.square().sum() * _PENALTY / (2 * samples)


def _effective_weight(head: nn.Linear) -> Tensor:
    weight = getattr(head, "quant_weight", lambda: head.weight)()
    return getattr(weight, "value", weight)


def embedding(x: Tensor) -> np.ndarray:
    """Features in two dimensions, by t-SNE."""
    from sklearn.manifold import TSNE  # slow to import, and every worker imports the recipes

    if len(x) < 2:
        return np.zeros((len(x), 2), np.float32)
    # The default start divides by the features' spread, which a collapsed encoder lacks.
    tsne = TSNE(perplexity=min(30, len(x) / 3), max_iter=400, init="random", random_state=0)
    return tsne.fit_transform(functional.normalize(x - x.mean(0)).cpu().numpy())
