"""Quantisation-aware training, with optional pruning and distillation."""

import hashlib
import time
from dataclasses import dataclass, replace
from functools import partial

from torch import nn

from lowbit_bench.data import mapped
from lowbit_bench.errors import LowbitError
from lowbit_bench.paths import cache_dir, trim
from lowbit_bench.recipes.base import Job, Recipe, Trained
from lowbit_bench.recipes.batches import Feed
from lowbit_bench.recipes.calibrate import calibrate
from lowbit_bench.recipes.channels import prune_channels
from lowbit_bench.recipes.checkpoints import Checkpoint
from lowbit_bench.recipes.checks import require_count, require_positive, require_share
from lowbit_bench.recipes.loop import Loop, session
from lowbit_bench.recipes.losses import Loss, Supervised
from lowbit_bench.recipes.optimizers import adam, suited, trapezoid, warm_cosine
from lowbit_bench.recipes.sparsity import Cap, Sparsifier
from lowbit_bench.recipes.weights import weights_bytes

CHECKPOINT_S = 60.0  # the least time between two checkpoints
_PRUNE_AT = 0.15  # the share of the steps after which channels are removed


@dataclass(frozen=True, kw_only=True)
class QAT(Recipe):
    """Trains through the model's quantisers."""

    epochs: int = 10
    lr: float = 5e-3
    batch_size: int | None = None  # default: 256, less for small sets
    weight_decay: float = 0.0
    plain: bool = False  # only AdamW and a cosine schedule, as most papers train
    loss: Loss | None = None  # default: cross-entropy
    temperature: float | None = None  # of distillation from the float baseline
    distill: float = 0.5  # the teacher's share of the loss
    prune: float = 0.0  # the share of neurons and filters to remove
    sparsity: float = 0.0  # the share of each layer's weights to hold at zero
    fan_in: Cap = None  # the most non-zero weights of one neuron
    accumulator_bits: Cap = None  # each neuron's sum fits this, for every valid input

    def __post_init__(self) -> None:
        require_count(self, "epochs")
        require_count(self, "fan_in", "accumulator_bits", per_layer=True)
        require_count(self, "batch_size", least=2)
        require_positive(self, "lr", "temperature")
        require_share(self, "prune", "sparsity")
        require_share(self, "distill", "weight_decay", whole=True)
        if self.loss is not None and (not callable(self.loss) or isinstance(self.loss, type)):
            raise LowbitError(f"QAT: loss must be a function of scores and labels: {self.loss!r}.")

    @property
    def needs_teacher(self) -> bool:
        return self.temperature is not None

    def for_baseline(self) -> "QAT":
        return replace(
            self, temperature=None, prune=0.0, sparsity=0.0, fan_in=None, accumulator_bits=None
        )

    def outline(self, model: nn.Module, job: Job) -> nn.Module:
        with session(model, job):
            train = Feed(job.data, job.data.train, job.device)
            if self.prune:
                prune_channels(model, next(train.in_order()).x[:2], self.prune)
            self._sparsifier(model, job).advance(1.0)
            calibrate(model, train)
        return model

    def fit(self, model: nn.Module, job: Job) -> Trained:
        checkpoint = _checkpoint(model, job)
        for point in checkpoint.curve:
            job.report(point)
        optimizer = adam if self.plain else partial(suited, classes=len(job.data.classes))
        with session(model, job):
            loop = Loop(
                model,
                replace(job, report=checkpoint.curve.append),
                Supervised(job, self.loss, self.temperature, self.distill),
                partial(optimizer, lr=self.lr, weight_decay=self.weight_decay),
                epochs=self.epochs,
                batch_size=self.batch_size,
                schedule=warm_cosine if self.plain else trapezoid,
            )
            self._train(loop, job, checkpoint)
        checkpoint.file.unlink(missing_ok=True)
        return Trained(model, checkpoint.notes)

    def _sparsifier(self, model: nn.Module, job: Job) -> Sparsifier:
        return Sparsifier(model, job.data, self.sparsity, self.fan_in, self.accumulator_bits)

    def _train(self, loop: Loop, job: Job, checkpoint: Checkpoint) -> None:
        model, notes, saved = loop.model, checkpoint.notes, time.monotonic()
        sparsifier = self._sparsifier(model, job)
        if done := len(checkpoint.curve):
            checkpoint.restore(loop, {"model": model})
            sparsifier.skip_to(done / self.epochs)
        for epoch in range(done + 1, self.epochs + 1):
            for progress in loop.epoch(epoch):
                if self.prune and not notes and progress >= _PRUNE_AT:
                    notes["channels"] = prune_channels(model, loop.example, self.prune)
                    loop.restart_optimizer()
                sparsifier.advance(progress)
            if job.key and epoch < self.epochs and time.monotonic() >= saved + CHECKPOINT_S:
                checkpoint.save(loop, {"model": model})
                saved = time.monotonic()
            job.report(checkpoint.curve[-1])


def _checkpoint(model: nn.Module, job: Job) -> Checkpoint:
    """Named by the first weights too, as one trial may train several models."""
    folder = cache_dir("checkpoints")
    if job.key is None:
        return Checkpoint(folder / "never-saved")
    first = hashlib.sha256(weights_bytes(model)).hexdigest()
    trim(folder)
    return Checkpoint.read(folder / mapped.hash_json([job.key, job.device.type, first]))
