"""The base of recipes that start from trained float weights."""

from dataclasses import dataclass, field

import torch
from torch import nn

from lowbit_bench.errors import LowbitError
from lowbit_bench.models.twin import copy_weights, float_twin
from lowbit_bench.recipes.base import Job, Recipe
from lowbit_bench.recipes.qat import QAT
from lowbit_bench.recipes.stages import unreported


@dataclass(frozen=True, kw_only=True)
class FromBaseline(Recipe):
    # Trains the baseline, and the float twin of a model of any other shape.
    float_recipe: Recipe = field(default_factory=QAT)

    def __post_init__(self) -> None:
        if not isinstance(self.float_recipe, Recipe):
            name = type(self).__name__
            raise LowbitError(f"{name}: float_recipe must be a recipe; got {self.float_recipe!r}.")

    @property
    def needs_teacher(self) -> bool:
        return True

    def for_baseline(self) -> Recipe:
        return self.float_recipe.for_baseline()

    def load_float_weights(self, model: nn.Module, job: Job) -> str:
        """Returns whose weights they are."""
        twin = float_twin(model)
        if job.teacher and _shapes(job.teacher.model) == _shapes(twin):
            copy_weights(job.teacher.model, model)
            return "baseline"
        copy_weights(self.for_baseline().fit(twin, unreported(job)).model, model)
        return "own twin"


def _shapes(model: nn.Module) -> dict[str, torch.Size]:
    return {name.removesuffix("_orig"): p.shape for name, p in model.named_parameters()}
