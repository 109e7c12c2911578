"""How much accuracy a model has lost, on the slice of training data that only agents use."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from lowbit_bench.data.dataset import Split
from lowbit_bench.errors import Infeasible, LowbitError
from lowbit_bench.metrics import IGNORED
from lowbit_bench.recipes.base import Job
from lowbit_bench.recipes.devices import training_dtype
from lowbit_bench.recipes.evaluation import forward
from lowbit_bench.recipes.losses import cross_entropy

_BATCH_VALUES = 2**19  # of input in one batch
_MOST_BATCHES = 64


class Judge:
    """Compares with the unpruned model batch by batch, which cancels how hard each batch is."""

    def __init__(self, unpruned: nn.Module, job: Job, held: Split) -> None:
        self.data, self.device = job.data, job.device
        example = self.data.normalize(torch.tensor(held.x[:2], device=self.device))
        self.bfloat16 = training_dtype(unpruned, example) == torch.bfloat16
        self.batch_size = size = min(len(held), 512, max(4, _BATCH_VALUES // held.x[0].size))
        rows = [slice(start, start + size) for start in range(0, len(held) - size + 1, size)]
        batches = [Split(held.x[some], held.y[some]) for some in rows[:_MOST_BATCHES]]
        self.batches = [batch for batch in batches if (batch.y != IGNORED).any()]
        if not self.batches:
            raise LowbitError("The samples set aside for the reward have no labelled pixel.")
        with torch.no_grad():
            self.before = [self._run(unpruned, batch)[0] for batch in self.batches]

    def score(self, model: nn.Module, turn: int) -> tuple[Tensor, Tensor]:
        """The percentage points lost, and the loss, on one batch. The batches take turns."""
        turn %= len(self.batches)
        error, loss = self._run(model, self.batches[turn])
        return error - self.before[turn], loss

    @torch.no_grad()
    def whole_drop(self, model: nn.Module) -> float:
        drops = [self.score(model, turn)[0] for turn in range(len(self.batches))]
        return torch.stack(drops).mean().item()

    def _run(self, model: nn.Module, batch: Split) -> tuple[Tensor, Tensor]:
        x = self.data.normalize(torch.tensor(batch.x, device=self.device))
        y = torch.tensor(batch.y, device=self.device).long()
        mixed = torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)
        with _batch_statistics(model), mixed:
            scores = forward(model, x)
        loss = cross_entropy(scores, y)
        if not loss.isfinite():
            raise Infeasible(f"Training diverged in the search for filters: the loss is {loss}.")
        return 100 * (scores.argmax(1) != y)[y != IGNORED].float().mean(), loss


@contextmanager
def _batch_statistics(model: nn.Module) -> Iterator[None]:
    """Eval mode, but batch-norm adapts to the filters that are left, and remembers nothing."""
    was_training = model.training
    norms = [m for m in model.eval().modules() if isinstance(m, _BatchNorm)]
    tracking = [norm for norm in norms if norm.track_running_stats]
    for norm in tracking:
        norm.train().track_running_stats = False
    try:
        yield
    finally:
        for norm in tracking:
            norm.track_running_stats = True
        model.train(was_training)
