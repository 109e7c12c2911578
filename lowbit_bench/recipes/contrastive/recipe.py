"""The recipe: pre-train without labels, compress, then fit a linear head on frozen features."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from brevitas.nn.mixin.base import QuantLayerMixin
from torch import Tensor, nn

from lowbit_bench.errors import Infeasible, LowbitError
from lowbit_bench.models.masks import adopt_masks, clone
from lowbit_bench.models.twin import copy_weights, float_twin
from lowbit_bench.recipes.base import Job, Recipe, Trained
from lowbit_bench.recipes.batches import Feed
from lowbit_bench.recipes.calibrate import calibrate
from lowbit_bench.recipes.channels import prune_channels
from lowbit_bench.recipes.checks import (
    require_choice,
    require_count,
    require_positive,
    require_share,
)
from lowbit_bench.recipes.contrastive import probes
from lowbit_bench.recipes.contrastive.encoder import Encoder, as_encoder, features
from lowbit_bench.recipes.contrastive.pretraining import Pretraining, pretrain, without_labels
from lowbit_bench.recipes.contrastive.tuning import tune
from lowbit_bench.recipes.devices import running_on
from lowbit_bench.recipes.evaluation import scores
from lowbit_bench.recipes.loop import evaluate, session
from lowbit_bench.recipes.stages import one_curve

_EMBEDDED = 1_000  # validation samples in the 2-D picture


@dataclass(frozen=True, kw_only=True)
class Contrastive(Pretraining, Recipe):
    """Takes the options of `Pretraining`, and these for what comes after it."""

    quantize: str = "after"  # or "during" the pre-training
    tune_epochs: int = 2  # of recovery from compression; 0 only calibrates
    prune: float = 0.0  # the share of the encoder's filters to remove
    sparsity: float = 0.0  # the share of each of its layers' weights to hold at zero
    labels: float = 1.0  # the share of the training labels that the linear head sees

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice(self, "quantize", ("after", "during"))
        require_share(self, "prune", "sparsity")
        require_count(self, "tune_epochs", least=1 if self.sparsity else 0)
        require_positive(self, "labels")
        require_share(self, "labels", whole=True)

    @property
    def shares_seed(self) -> bool:
        return True

    def for_baseline(self) -> "Contrastive":
        return replace(self, prune=0.0, sparsity=0.0)

    def fit(self, model: nn.Module, job: Job) -> Trained:
        if len(job.data.shape) != 3:
            raise LowbitError(
                "Contrastive needs images of (channels, height, width), but "
                f"{job.data.name} has samples of shape {job.data.shape}."
            )
        adopt_masks(model)
        job, example = one_curve(job), job.data.normalize(torch.tensor(job.data.train.x[:4]))
        quantized = any(isinstance(layer, QuantLayerMixin) for layer in model.modules())
        late = quantized and self.quantize == "after"
        encoder = as_encoder(model, example)
        original = as_encoder(float_twin(model), example) if late else encoder
        pretrained = pretrain(original, self, job)
        if late:
            copy_weights(original.model, model)

        notes: dict[str, Any] = {
            "pretraining": pretrained.key,
            "reused_epochs": pretrained.reused_epochs,
        }
        tuning = self.tune_epochs if late or self.prune or self.sparsity else 0
        teacher = Encoder(clone(original.model), original.head_name)
        with session(model, job):
            if self.prune:
                notes["channels"] = _pruned(encoder, example.to(job.device), self.prune)
            if tuning:
                with running_on(teacher, job.device):
                    tune(encoder, teacher, job, tuning, self.sparsity)
            else:
                calibrate(model, Feed(job.data, without_labels(job).data.train, job.device))
            notes |= self._fit_head(encoder.eval(), job)
            arrays = _picture(encoder, job)
        if pretrained.temperatures is not None:
            arrays["temperatures"] = pretrained.temperatures.numpy()
            arrays["temperature_labels"] = without_labels(job).data.train.y.astype(np.int32)
        return Trained(model, notes, arrays=arrays)

    def _fit_head(self, encoder: Encoder, job: Job) -> dict[str, Any]:
        """Reports the whole model as the curve's last point, and returns notes on it."""
        start, data = time.perf_counter(), job.data
        rows = probes.share_of_rows(data.train.y, self.labels)
        x = features(encoder, data, data.train, rows, job.device)
        if not x.isfinite().all():
            raise Infeasible("Training diverged: the features are not finite.")
        loss = probes.fit_head(encoder.head, x, torch.tensor(data.train.y[rows], device=job.device))
        val = Feed(data, data.val, job.device)
        job.report(point := evaluate(encoder.model, val, 1, loss, start))
        best = scores(encoder.model, val).topk(min(5, len(data.classes))).indices.numpy()
        top5 = float((best == data.val.y[:, None]).any(1).mean())
        return {"labels": len(rows), "top1": point.accuracy, "top5": top5}


def _pruned(encoder: Encoder, example: Tensor, share: float) -> dict[str, list[int]]:
    nn.init.ones_(encoder.head.weight)  # or its random weights would vote on the last filters
    return prune_channels(encoder.model, example, share)


def _picture(encoder: Encoder, job: Job) -> dict[str, np.ndarray]:
    val = job.data.val
    rows = probes.share_of_rows(val.y, _EMBEDDED / len(val))
    return {
        "embedding": probes.embedding(features(encoder, job.data, val, rows, job.device)),
        "embedding_labels": val.y[rows].astype(np.int32),
        "embedding_rows": rows.astype(np.int32),
    }
