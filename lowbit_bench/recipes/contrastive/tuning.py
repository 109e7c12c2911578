"""Compression without labels: a quantised or pruned encoder learns to keep the original's features.

It need only keep them up to a linear map, since a linear head comes next.
"""

from itertools import islice

import torch
from torch import Tensor, nn
from torch.nn import functional

from lowbit_bench.recipes.base import Job
from lowbit_bench.recipes.batches import Batch, Feed
from lowbit_bench.recipes.contrastive.encoder import Encoder
from lowbit_bench.recipes.contrastive.pretraining import without_labels
from lowbit_bench.recipes.contrastive.probes import Neighbours
from lowbit_bench.recipes.loop import Loop
from lowbit_bench.recipes.optimizers import adam
from lowbit_bench.recipes.sparsity import Sparsifier

_RATE = 2e-3
_FIT_BATCHES, _FIT_BATCH_SIZE = 16, 128
_RIDGE = 0.01  # as a share of the features' mean square


def tune(student: Encoder, teacher: Encoder, job: Job, epochs: int, sparsity: float) -> None:
    """To be called within a `session`, with the teacher on the job's device."""
    unlabelled = without_labels(job)
    adapter = nn.Linear(student.head.in_features, teacher.head.in_features, device=job.device)
    teacher.eval()

    def objective(model: nn.Module, batch: Batch) -> Tensor:
        x = job.data.augment(batch.x) if job.data.augment else batch.x
        with torch.no_grad():
            target = teacher(x).float()
        return functional.mse_loss(adapter(student(x)).float(), target)

    loop = Loop(
        student.model,
        unlabelled,
        objective,
        lambda model: adam(nn.ModuleList([model, adapter]), _RATE),
        epochs=epochs,
        judged=lambda model: Neighbours(student.train(model.training), job),
    )
    _start_adapter(adapter, student, teacher, loop.train)
    sparsifier = Sparsifier(student.model, job.data, sparsity, None, None)
    del sparsifier.layers[student.head_name]  # it is not trained yet
    for progress in loop:
        sparsifier.advance(progress)


@torch.no_grad()
def _start_adapter(adapter: nn.Linear, student: Encoder, teacher: Encoder, images: Feed) -> None:
    """By ridge regression: a random adapter's gradients would undo the pre-training."""
    batches = islice(images.shuffled(_FIT_BATCH_SIZE), _FIT_BATCHES)
    x, y = map(torch.cat, zip(*[(student(b.x), teacher(b.x)) for b in batches], strict=True))
    centred = x - x.mean(0)
    gram = centred.T @ centred
    gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-6)
    adapter.weight.copy_(torch.linalg.solve(gram, centred.T @ y).T)
    adapter.bias.copy_(y.mean(0) - adapter.weight @ x.mean(0))
