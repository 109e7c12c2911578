"""Post-training quantisation: a float model's weights, and ranges from a little data."""

import time
from dataclasses import dataclass, field, replace

import torch
from brevitas.proxy.runtime_quant import ActQuantProxyFromInjectorBase
from torch import nn
from torch.nn import functional

from lowbit_bench.errors import LowbitError
from lowbit_bench.models.calibration import Calibrated
from lowbit_bench.models.masks import adopt_masks, clone, weighted_layers, zero_masked_weights
from lowbit_bench.models.twin import float_twin, original_name
from lowbit_bench.recipes.base import Job, Recipe, Trained
from lowbit_bench.recipes.batches import Feed
from lowbit_bench.recipes.calibrate import calibrate_ranges, refresh_batch_norm
from lowbit_bench.recipes.evaluation import forward
from lowbit_bench.recipes.loop import evaluate, session
from lowbit_bench.recipes.qat import QAT

_BATCH_SIZE = 128


@dataclass(frozen=True, kw_only=True)
class PTQ(Recipe):
    """Takes the float baseline's weights and calibrates; nothing is trained through a quantiser.

    `float_recipe` trains the baseline, and the float twin of a model of any other shape.
    """

    float_recipe: Recipe = field(default_factory=QAT)

    def __post_init__(self) -> None:
        if not isinstance(self.float_recipe, Recipe):
            raise LowbitError(f"PTQ: float_recipe must be a recipe; got {self.float_recipe!r}.")

    @property
    def needs_teacher(self) -> bool:
        return True

    def for_baseline(self) -> Recipe:
        return self.float_recipe.for_baseline()

    def fit(self, model: nn.Module, job: Job) -> Trained:
        twin = float_twin(model)
        if from_baseline := job.teacher and _shapes(job.teacher.model) == _shapes(twin):
            twin = job.teacher.model
        else:
            twin = self.for_baseline().fit(twin, replace(job, report=lambda epoch: None)).model
        start = time.perf_counter()
        _copy_weights(twin, model)
        with session(model, job):
            train, val = (Feed(job.data, s, job.device) for s in (job.data.train, job.data.val))
            _calibrate(model, train)
            job.report(evaluate(model, val, 1, _loss(model, train), start))
        return Trained(model, {"float_weights": "baseline" if from_baseline else "own twin"})


def _shapes(model: nn.Module) -> dict[str, torch.Size]:
    return {name.removesuffix("_orig"): p.shape for name, p in model.named_parameters()}


def _copy_weights(twin: nn.Module, model: nn.Module) -> None:
    adopt_masks(model)
    state = {}
    for key, value in clone(twin).state_dict().items():
        layer, dot, name = key.rpartition(".")
        state[original_name(layer, model) + dot + name] = value
    model.load_state_dict(state, strict=False)  # the twin has no quantisers
    zero_masked_weights(list(weighted_layers(model).values()))


def _calibrate(model: nn.Module, train: Feed) -> None:
    """Only the quantisers are in training mode. Each sees what those before it have made."""
    model.eval()
    for module in model.modules():
        if isinstance(module, ActQuantProxyFromInjectorBase | Calibrated):
            module.train()
    calibrate_ranges(model, train)
    refresh_batch_norm(model, train, _BATCH_SIZE)


@torch.no_grad()
def _loss(model: nn.Module, train: Feed) -> float:
    batch = next(train.shuffled(_BATCH_SIZE))
    return functional.cross_entropy(forward(model, batch.x), batch.y).item()
