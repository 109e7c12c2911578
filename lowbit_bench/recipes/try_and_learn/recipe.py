"""The recipe: its options, its stages, and what it records."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from brevitas.nn.mixin.base import QuantLayerMixin
from torch import nn

from lowbit_bench import metrics
from lowbit_bench.data.dataset import Split
from lowbit_bench.errors import LowbitError, Unsupported
from lowbit_bench.graph.costs import layer_costs
from lowbit_bench.lowering import lower
from lowbit_bench.models.masks import clone, weighted_layers
from lowbit_bench.recipes import stages
from lowbit_bench.recipes.base import Job, Recipe, Trained
from lowbit_bench.recipes.checks import (
    require_choice,
    require_count,
    require_positive,
    require_share,
)
from lowbit_bench.recipes.evaluation import predict
from lowbit_bench.recipes.from_baseline import FromBaseline
from lowbit_bench.recipes.loop import session
from lowbit_bench.recipes.try_and_learn.filters import Filters, Group
from lowbit_bench.recipes.try_and_learn.judge import Judge
from lowbit_bench.recipes.try_and_learn.searches import Joint, Search, Sequential

_SEARCHES: dict[str, type[Joint | Sequential]] = {"joint": Joint, "sequential": Sequential}


@dataclass(frozen=True, kw_only=True)
class TryAndLearn(FromBaseline):
    """Agents learn which filters of the trained baseline can go, within a bound on the drop."""

    bound: float = 2.0  # percentage points of accuracy
    mode: Literal["joint", "sequential"] = "joint"
    layers: str | Sequence[str] | None = None  # names or patterns; default: all that can be pruned
    compare: bool = True  # also prune by L1 norm to the same counts, as a trial of its own
    reward_share: float = 0.05  # of the training split; no weights are trained on it
    epochs: int = 2  # of fine-tuning at the end
    lr: float = 1e-3
    batch_size: int | None = None
    agent_lr: float | None = None  # default: 0.03 in the joint search, 0.01 in the sequential one
    search_epochs: int = 3  # joint: of training under the agents' masks
    agent_steps: int = 30  # sequential: updates of each agent
    masks: int = 5  # sequential: tried for each update
    try_steps: int = 4  # sequential: of fine-tuning for each mask
    layer_steps: int = 50  # sequential: of fine-tuning after each layer

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "bound", "lr", "agent_lr", "reward_share")
        require_share(self, "reward_share")
        require_count(self, "epochs", "search_epochs", "agent_steps")
        require_count(self, "masks", "batch_size", least=2)
        require_count(self, "try_steps", "layer_steps", least=0)
        require_choice(self, "mode", _SEARCHES)
        if self.layers is not None and not self.layers:
            raise LowbitError("TryAndLearn: layers is empty. Leave it out to prune all layers.")

    def for_baseline(self) -> Recipe:
        return _HeldOut(self.float_recipe.for_baseline(), self.reward_share)

    def fit(self, model: nn.Module, job: Job) -> Trained:
        origin = self.load_float_weights(model, job)
        job, held = stages.hold_out(stages.one_curve(job), self.reward_share)
        with session(model, job):
            search, accuracy = self._prepare(model, job, held)
            unpruned = clone(model).cpu()
            start = time.perf_counter()
            search.learn(model)
            seconds = time.perf_counter() - start
            filters = Filters(model, search.example)
            counts = {group: len(filters.groups[group]) for group in search.groups}

        reference = _Reference(unpruned, accuracy, search.groups, self.bound, job)
        children = {}
        if self.compare:
            other, search.job = clone(unpruned), stages.unreported(job)
            with session(other, job):
                search.by_magnitude(other, counts)
            children["magnitude"] = Trained(other, reference.notes(other))
        notes = reference.notes(model)
        notes["columns"]["pruning_s"] = seconds
        notes |= {"float_weights": origin, "search": search.history}
        return Trained(model, notes, children)

    def _prepare(self, model: nn.Module, job: Job, held: Split) -> tuple[Search, float]:
        """The search, and the validation accuracy that the bound counts from."""
        if any(isinstance(module, QuantLayerMixin) for module in model.modules()):
            # The bound is for pruning, so the model gets used to its quantisers first.
            stages.finish(stages.tuning(model, job, self.epochs, self.lr, self.batch_size))
        accuracy = _accuracy(model, job)
        loop = stages.tuning(model, job, self.epochs, self.lr, self.batch_size)
        patterns = [self.layers] if isinstance(self.layers, str) else self.layers
        groups = Filters(model, loop.example).prunable(patterns)
        judge = Judge(model, job, held)
        search = _SEARCHES[self.mode](self, job, judge, loop.example, groups, loop.batch_size)
        return search, accuracy


@dataclass(frozen=True)
class _HeldOut(Recipe):
    """Keeps the agents' slice from the baseline. On samples that it had memorised, every drop
    would look larger than it is."""

    recipe: Recipe
    share: float

    def fit(self, model: nn.Module, job: Job) -> Trained:
        return self.recipe.fit(model, stages.hold_out(job, self.share)[0])

    def for_baseline(self) -> Recipe:
        return self


@dataclass(frozen=True)
class _Reference:
    """The model before pruning, which the recorded figures compare with."""

    model: nn.Module
    accuracy: float
    groups: list[Group]
    bound: float
    job: Job

    def notes(self, pruned: nn.Module) -> dict[str, Any]:
        before, after = weighted_layers(self.model), weighted_layers(pruned)
        channels = {name: [len(after[name].weight), len(m.weight)] for name, m in before.items()}
        names = {name for group in self.groups for name in group}
        kept, total = map(sum, zip(*(channels[name] for name in names), strict=True))
        drop = round(100 * (self.accuracy - _accuracy(pruned, self.job)), 9)
        columns = {
            "accuracy_drop": drop,
            "within_bound": float(drop <= self.bound),
            "filters_removed": 1 - kept / total,
        }
        with suppress(Unsupported):  # a model that only ONNX Runtime runs has no graph to count
            columns["flops_saved"] = 1 - self._macs(pruned) / self._macs(self.model)
        return {"channels": channels, "unpruned_accuracy": self.accuracy, "columns": columns}

    def _macs(self, model: nn.Module) -> int:
        return sum(layer.macs for layer in layer_costs(lower(model, self.job.data)))


def _accuracy(model: nn.Module, job: Job) -> float:
    return metrics.accuracy(predict(model, job.data, job.data.val, job.device), job.data.val.y)
