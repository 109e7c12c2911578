"""Post-training quantisation: a float model's weights, and ranges from a little data."""

import time
from dataclasses import dataclass

import torch
from torch import nn

from lowbit_bench.recipes.base import Job, Trained
from lowbit_bench.recipes.batches import Feed
from lowbit_bench.recipes.calibrate import calibrate
from lowbit_bench.recipes.evaluation import forward
from lowbit_bench.recipes.from_baseline import FromBaseline
from lowbit_bench.recipes.loop import evaluate, session
from lowbit_bench.recipes.losses import cross_entropy
from lowbit_bench.recipes.qat import QAT

_BATCH_SIZE = 128


@dataclass(frozen=True, kw_only=True)
class PTQ(FromBaseline):
    """Takes the float baseline's weights and calibrates; nothing is trained through a quantiser."""

    def outline(self, model: nn.Module, job: Job) -> nn.Module:
        return QAT().outline(model, job)

    def fit(self, model: nn.Module, job: Job) -> Trained:
        origin = self.load_float_weights(model, job)
        start = time.perf_counter()
        with session(model, job):
            train, val = (Feed(job.data, s, job.device) for s in (job.data.train, job.data.val))
            calibrate(model, train)
            job.report(evaluate(model, val, 1, _loss(model, train), start))
        return Trained(model, {"float_weights": origin})


@torch.no_grad()
def _loss(model: nn.Module, train: Feed) -> float:
    batch = next(train.shuffled(_BATCH_SIZE))
    return cross_entropy(forward(model, batch.x), batch.y).item()
