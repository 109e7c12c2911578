"""Training an encoder to tell, without labels, which two views show the same image."""

import math
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from lowbit_bench.data import mapped
from lowbit_bench.data.dataset import Dataset
from lowbit_bench.errors import LowbitError
from lowbit_bench.recipes.base import Job
from lowbit_bench.recipes.batches import Batch
from lowbit_bench.recipes.checkpoints import Checkpoint
from lowbit_bench.recipes.checks import (
    require_choice,
    require_count,
    require_positive,
    require_share,
)
from lowbit_bench.recipes.contrastive import sharing
from lowbit_bench.recipes.contrastive.encoder import Encoder
from lowbit_bench.recipes.contrastive.lars import LARS
from lowbit_bench.recipes.contrastive.losses import ISogCLR, SimCLR, SogCLR
from lowbit_bench.recipes.contrastive.probes import Neighbours
from lowbit_bench.recipes.contrastive.views import Views
from lowbit_bench.recipes.loop import Loop, session
from lowbit_bench.recipes.stages import finish

LOSSES = ("simclr", "sogclr", "isogclr")


@dataclass(frozen=True, kw_only=True)
class Pretraining:
    """The options that trials must agree on to share a pre-training."""

    loss: str = "isogclr"
    epochs: int = 100  # 0 leaves the encoder as it was built
    batch_size: int = 256
    temperature: float = 0.5  # for iSogCLR, where each sample's starts
    gamma: float = 0.9  # the weight of the new batch in a sample's moving average
    rho: float = 0.4  # more gives lower temperatures
    eta: float = 0.03  # the temperatures' learning rate
    beta: float = 0.5  # the weight of their new gradient
    min_temperature: float = 0.05
    max_temperature: float = 0.7
    lr: float = 0.075  # times the square root of the batch size
    weight_decay: float = 1e-6
    hidden: int = 2048  # the projection head's two layers
    projection: int = 256
    views: Views = field(default_factory=Views)

    def __post_init__(self) -> None:
        name = type(self).__name__
        require_choice(self, "loss", LOSSES)
        require_count(self, "epochs", least=0)
        require_count(self, "batch_size", "hidden", "projection", least=2)
        require_positive(self, "temperature", "min_temperature", "max_temperature")
        require_positive(self, "gamma", "rho", "lr")
        require_share(self, "gamma", "eta", "beta", "weight_decay", whole=True)
        if self.min_temperature > self.max_temperature:
            raise LowbitError(f"{name}: min_temperature is above max_temperature.")
        if not isinstance(self.views, Views):
            raise LowbitError(f"{name}: views must be a lb.recipes.Views(); got {self.views!r}.")

    def loss_for(self, samples: int) -> nn.Module:
        if self.loss == "simclr":
            return SimCLR(self.temperature)
        if self.loss == "sogclr":
            return SogCLR(samples, self.temperature, self.gamma)
        bounds = self.min_temperature, self.max_temperature
        return ISogCLR(samples, self.temperature, self.gamma, self.rho, self.eta, self.beta, bounds)

    def essentials(self) -> dict[str, object]:
        """The options without those that this loss ignores."""
        learning = ["rho", "eta", "beta", "min_temperature", "max_temperature"]
        ignored = {"simclr": [*learning, "gamma"], "sogclr": learning, "isogclr": []}[self.loss]
        names = [name for name in Pretraining.__dataclass_fields__ if name not in ignored]
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Pretrained:
    key: str  # equal for trials that share it
    reused_epochs: int
    temperatures: Tensor | None  # one for each image, if they were learned


def pretrain(encoder: Encoder, options: Pretraining, job: Job) -> Pretrained:
    """Gives the encoder its pre-trained weights. Only epochs that are not in the cache are run,
    but all are reported."""
    key = sharing.key_for(options.essentials(), encoder.model, job)
    with sharing.held(key) as checkpoint:
        reused = len(checkpoint.curve)
        for epoch in checkpoint.curve:
            job.report(epoch)
        if reused < options.epochs:
            with session(encoder.model, job):
                _train(encoder, options, job, checkpoint)
        elif reused:
            encoder.model.load_state_dict(checkpoint.part("model"))
    learned = checkpoint.part("objective").get("loss.temperatures")
    return Pretrained(key[:12], reused, learned if options.loss == "isogclr" else None)


def without_labels(job: Job) -> Job:
    """The job with every image that may be trained on as its training split."""
    return replace(job, data=replace(job.data, train=job.data.pretrain or job.data.train))


def _train(encoder: Encoder, options: Pretraining, job: Job, checkpoint: Checkpoint) -> None:
    model, unlabelled = encoder.model, without_labels(job)
    objective = TwoViews(encoder, options, unlabelled.data).to(job.device)
    rate = options.lr * math.sqrt(min(options.batch_size, len(unlabelled.data.train)))
    loop = Loop(
        model,
        replace(unlabelled, report=checkpoint.curve.append),
        objective,
        lambda _: LARS(
            chain(model.parameters(), objective.parameters()), rate, options.weight_decay
        ),
        epochs=options.epochs,
        batch_size=options.batch_size,
        judged=lambda _: Neighbours(encoder.train(model.training), job),
    )
    modules = {"model": model, "objective": objective}
    if checkpoint.curve:
        checkpoint.restore(loop, modules)
    for epoch in range(len(checkpoint.curve) + 1, options.epochs + 1):
        finish(loop.epoch(epoch))
        checkpoint.save(loop, modules)
        job.report(checkpoint.curve[-1])


class TwoViews(nn.Module):
    """The objective: two views of each image pass the encoder and a projection head to the loss."""

    def __init__(self, encoder: Encoder, options: Pretraining, data: Dataset) -> None:
        super().__init__()
        self.encode = encoder.forward  # not a submodule: its state is saved apart
        self.views = NormalisedViews(options.views, data)
        self.loss = options.loss_for(len(data.train))
        self.projector = nn.Sequential(
            nn.Linear(encoder.head.in_features, options.hidden, bias=False),
            nn.BatchNorm1d(options.hidden),
            nn.ReLU(),
            nn.Linear(options.hidden, options.projection, bias=False),
            nn.BatchNorm1d(options.projection, affine=False),
        )

    def forward(self, model: nn.Module, batch: Batch) -> Tensor:
        in_float32 = torch.autocast(batch.x.device.type, enabled=False)
        with in_float32:
            views = self.views(batch.x)
        first, second = self.projector(self.encode(views)).float().chunk(2)
        with in_float32:
            return self.loss(first, second, batch.rows)


class NormalisedViews(nn.Module):
    """Two views of a normalised batch, one after the other. `Views` wants black at 0 and white
    at 1; for float images, those are the set's least and greatest values."""

    black: Tensor
    span: Tensor

    def __init__(self, views: Views, data: Dataset) -> None:
        super().__init__()
        self.views, x = views, data.train.x
        ends = [0.0, 255.0]
        if x.dtype != np.uint8:
            ends = [float(f([f(chunk) for chunk in mapped.chunks(x)])) for f in (np.min, np.max)]
        black, white = data.normalize(torch.tensor(ends).view(2, 1, 1, 1))
        self.register_buffer("black", black, persistent=False)
        self.register_buffer("span", (white - black).clamp(min=1e-12), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        pixels = (x - self.black).div_(self.span)
        return self.views(pixels.repeat(2, 1, 1, 1)).mul_(self.span).add_(self.black)
