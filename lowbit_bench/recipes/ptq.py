"""Post-training quantisation: a float model's weights, and ranges from a little data."""

import time
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.nn import functional

from lowbit_bench.recipes.base import Job, Recipe, Trained
from lowbit_bench.recipes.batches import Feed
from lowbit_bench.recipes.calibrate import calibrate
from lowbit_bench.recipes.checks import require_recipe
from lowbit_bench.recipes.evaluation import forward
from lowbit_bench.recipes.loop import evaluate, session
from lowbit_bench.recipes.qat import QAT
from lowbit_bench.recipes.stages import load_float_weights

_BATCH_SIZE = 128


@dataclass(frozen=True, kw_only=True)
class PTQ(Recipe):
    """Takes the float baseline's weights and calibrates; nothing is trained through a quantiser.

    `float_recipe` trains the baseline, and the float twin of a model of any other shape.
    """

    float_recipe: Recipe = field(default_factory=QAT)

    def __post_init__(self) -> None:
        require_recipe(self, "float_recipe")

    @property
    def needs_teacher(self) -> bool:
        return True

    def for_baseline(self) -> Recipe:
        return self.float_recipe.for_baseline()

    def fit(self, model: nn.Module, job: Job) -> Trained:
        origin = load_float_weights(model, job, self.for_baseline())
        start = time.perf_counter()
        with session(model, job):
            train, val = (Feed(job.data, s, job.device) for s in (job.data.train, job.data.val))
            calibrate(model, train)
            job.report(evaluate(model, val, 1, _loss(model, train), start))
        return Trained(model, {"float_weights": origin})


@torch.no_grad()
def _loss(model: nn.Module, train: Feed) -> float:
    batch = next(train.shuffled(_BATCH_SIZE))
    return functional.cross_entropy(forward(model, batch.x), batch.y).item()
