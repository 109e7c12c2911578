"""The one training loop. A recipe gives it an objective, and acts between its steps."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from lowbit_bench.errors import Infeasible
from lowbit_bench.metrics import labelled
from lowbit_bench.models.masks import adopt_masks, weighted_layers, zero_masked_weights
from lowbit_bench.recipes.base import Job
from lowbit_bench.recipes.batches import Batch, Feed
from lowbit_bench.recipes.calibrate import calibrate_ranges, refresh_batch_norm
from lowbit_bench.recipes.convolutions import prefer_channels_last, set_layout
from lowbit_bench.recipes.devices import keep_freed_memory, running_on, training_dtype
from lowbit_bench.recipes.evaluation import scores
from lowbit_bench.recipes.fusing import fuse, unfuse
from lowbit_bench.recipes.optimizers import warm_cosine
from lowbit_bench.records import Epoch

Objective = Callable[[nn.Module, Batch], Tensor]
MakeOptimizer = Callable[[nn.Module], torch.optim.Optimizer]

_MAX_CONFUSION_CLASSES = 100


@contextmanager
def session(model: nn.Module, job: Job) -> Iterator[None]:
    """Seeds torch and holds the model on the job's device; leaves it in eval mode."""
    torch.manual_seed(job.seed)
    keep_freed_memory()
    adopt_masks(model)
    with running_on(model, job.device):
        yield
    unfuse(model)
    set_layout(model, torch.contiguous_format)
    model.zero_grad()
    model.eval()


class Loop:
    """Trains a model within a `session`. Iterating runs it: it yields the share of the steps that
    is done after each step, and reports each epoch.

        for progress in Loop(model, job, objective, optimizer, epochs=8):
            ...  # prune, anneal a temperature, update other parameters
    """

    def __init__(
        self,
        model: nn.Module,
        job: Job,
        objective: Objective,
        make_optimizer: MakeOptimizer,
        *,
        epochs: int,
        batch_size: int | None = None,
        schedule: Callable[[float], float] = warm_cosine,
        judged: Callable[[nn.Module], nn.Module] = lambda model: model,
    ) -> None:
        """`judged` gives the classifier whose accuracy goes on the learning curve."""
        self.model, self.job, self.objective, self.judged = model, job, objective, judged
        self.make_optimizer, self.epochs, self.schedule = make_optimizer, epochs, schedule
        self.train = Feed(job.data, job.data.train, job.device)
        self.val = Feed(job.data, job.data.val, job.device)
        # Small sets get small batches, or an epoch would be too few steps to learn from.
        self.batch_size = batch_size or min(256, max(16, len(self.train) // 64))
        self.steps = epochs * self.train.steps(self.batch_size)
        self.example = next(self.train.in_order()).x[:2]
        calibrate_ranges(model.train(), self.train)
        self.dtype = training_dtype(model, self.example)
        self.scaler = torch.amp.GradScaler(job.device.type, enabled=self.dtype == torch.float16)
        self.restart_optimizer()

    def restart_optimizer(self) -> None:
        """To be called when the model's parameters have been replaced."""
        fuse(self.model)
        prefer_channels_last(self.model, self.example)
        self.optimizer = self.make_optimizer(self.model)
        self.rates = [group["lr"] for group in self.optimizer.param_groups]
        self.layers = list(weighted_layers(self.model).values())

    def __iter__(self) -> Iterator[float]:
        for epoch in range(1, self.epochs + 1):
            yield from self.epoch(epoch)

    def epoch(self, epoch: int) -> Iterator[float]:
        start, losses = time.perf_counter(), []
        done = (epoch - 1) * self.steps // self.epochs
        for batch in self.train.shuffled(self.batch_size):
            losses.append(self._step(batch, (done + 0.5) / self.steps))
            done += 1
            yield done / self.steps
        loss = torch.stack(losses).mean().item()  # a GPU is awaited once an epoch
        if not math.isfinite(loss):
            raise Infeasible(f"Training diverged in epoch {epoch}: the loss is {loss}.")
        if epoch == self.epochs:
            refresh_batch_norm(self.model, self.train, self.batch_size)
        self.job.report(evaluate(self.judged(self.model), self.val, epoch, loss, start))

    def _step(self, batch: Batch, progress: float) -> Tensor:
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * self.schedule(progress)
        mixed = self.dtype != torch.float32
        with torch.autocast(self.job.device.type, self.dtype, enabled=mixed):
            loss = self.objective(self.model, batch)
        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        zero_masked_weights(self.layers)
        return loss.detach()


def evaluate(model: nn.Module, val: Feed, epoch: int, loss: float, start: float) -> Epoch:
    """A point of the learning curve, for an epoch that began at `time.perf_counter()` = start."""
    found = scores(model, val)
    if not found.isfinite().all():
        raise Infeasible(f"Training diverged in epoch {epoch}: the scores are not finite.")
    predicted, true = labelled(found.numpy(), val.split.y)
    classes, confusion = found.shape[1], None
    if classes <= _MAX_CONFUSION_CLASSES:
        counts = np.bincount(true * classes + predicted, minlength=classes**2)
        confusion = counts.reshape(classes, classes).tolist()
    accuracy = float(np.mean(predicted == true))
    return Epoch(epoch, loss, accuracy, time.perf_counter() - start, confusion)
