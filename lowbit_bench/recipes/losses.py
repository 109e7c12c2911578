"""The objective of a classifier: a loss on the labels, and one on a teacher's scores."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from lowbit_bench.errors import LowbitError
from lowbit_bench.metrics import IGNORED
from lowbit_bench.models.masks import clone
from lowbit_bench.recipes.base import Job
from lowbit_bench.recipes.batches import Batch
from lowbit_bench.recipes.evaluation import forward

Loss = Callable[[Tensor, Tensor], Tensor]  # of scores and labels


def cross_entropy(scores: Tensor, labels: Tensor) -> Tensor:
    """A batch of masks may have no labelled pixel, where torch's mean would be 0 / 0."""
    if labels.ndim == 1:
        return functional.cross_entropy(scores, labels)
    total = functional.cross_entropy(scores, labels, ignore_index=IGNORED, reduction="sum")
    return total / (labels != IGNORED).sum().clamp(min=1)


def distillation_loss(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """T^2 KL(softmax(teacher / T) || softmax(student / T)), averaged over the samples."""
    ours, theirs = (functional.log_softmax(s / temperature, 1) for s in (student, teacher))
    return (theirs.exp() * (theirs - ours)).sum(1).mean() * temperature**2


class Supervised:
    """Augments a batch and scores it. With a temperature, `distill` is the teacher's share."""

    def __init__(
        self, job: Job, loss: Loss | None, temperature: float | None = None, distill: float = 0.5
    ) -> None:
        self.augment, self.temperature, self.distill = job.data.augment, temperature, distill
        self.loss = loss or cross_entropy
        if isinstance(loss, nn.Module):  # it may hold class weights
            self.loss = clone(loss).to(job.device)
        if temperature is None:
            return
        if job.teacher is None:
            raise LowbitError("Distillation needs a teacher: run the recipe in a sweep.")
        if self.augment:  # the teacher must see what the student sees
            self.teacher = clone(job.teacher.model).to(job.device).eval()
        else:
            self.teacher_scores = torch.tensor(job.teacher.train_scores, device=job.device)

    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        x, y = self._augmented(batch.x, batch.y)
        scores = forward(model, x)
        loss = self.loss(scores, y).mean()
        if self.temperature is None:
            return loss
        with torch.no_grad():
            target = forward(self.teacher, x) if self.augment else self.teacher_scores[batch.rows]
        return torch.lerp(loss, distillation_loss(scores, target, self.temperature), self.distill)

    def _augmented(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        if not self.augment:
            return x, y
        if y.ndim == 1:
            return self.augment(x), y
        both = self.augment(torch.cat([x, y[:, None].to(x.dtype)], 1))  # masks move as a channel
        return both[:, :-1], both[:, -1].long()
