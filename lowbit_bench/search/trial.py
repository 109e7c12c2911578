"""One trial as plain functions. They need neither Ray nor SQL."""

import hashlib
import json
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from statistics import median

import numpy as np
import torch
from torch import nn

from lowbit_bench import export, recipes
from lowbit_bench.errors import Infeasible, LowbitError, Unsupported
from lowbit_bench.graph import Graph
from lowbit_bench.graph.onnx_model import Artifact
from lowbit_bench.lowering import lower
from lowbit_bench.metrics import accuracy
from lowbit_bench.models import float_twin
from lowbit_bench.models.limit import size_limit
from lowbit_bench.recipes import Job, Recipe, Teacher, Trained
from lowbit_bench.records import Epoch
from lowbit_bench.search.failures import Failure, attempt
from lowbit_bench.store.values import Outcome
from lowbit_bench.sweep import Params, Sweep
from lowbit_bench.targets import host


@dataclass(frozen=True)
class StoredTeacher:
    """The trained baseline, as the database holds it."""

    params: Params = field(hash=False)
    weights: bytes

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.weights).hexdigest()


def train(
    sweep: Sweep,
    params: Params,
    seed: int,
    *,
    baseline: bool = False,
    teacher: StoredTeacher | None = None,
    report: Callable[[Epoch], None] = lambda epoch: None,
    key: str | None = None,
) -> Outcome:
    """Trains a setting and lowers it. What goes wrong is part of the outcome."""
    curve: list[Epoch] = []

    def note(epoch: Epoch) -> None:
        curve.append(epoch)
        report(epoch)

    def fit() -> Outcome:
        job = Job(sweep.data, recipes.pick_device(), seed, report=note)
        job = replace(job, time=partial(_time, sweep, params), key=key)
        if baseline:
            return _finish(sweep, params, _fit_baseline(sweep, params, job), job, baseline=True)
        job = replace(job, teacher=_teacher(sweep, teacher) if teacher else None)
        model, recipe = build(sweep, params, seed), recipe_for(sweep, params)
        if recipe.needs_teacher and not teacher:
            raise LowbitError("The recipe distils, but the sweep has no trained baseline.")
        check_lowers(sweep, params, model)
        return _finish(sweep, params, recipe.fit(model, job), job, baseline=False)

    return replace(_as_outcome(attempt(fit)), curve=curve, hardware=hardware())


def outline(sweep: Sweep, params: Params) -> Graph | None:
    """The setting's graph with untrained weights, if its recipe can tell."""
    job = Job(sweep.data, recipes.pick_device(), seed=0)
    model = recipe_for(sweep, params).outline(build(sweep, params, job.seed), job)
    return None if model is None else lower(model, sweep.data)


def seed_for(sweep: Sweep, params: Params) -> int:
    """The same for a setting whenever and wherever it is trained."""
    if attempt(lambda: recipe_for(sweep, params).shares_seed) is True:
        return sweep.seed
    text = json.dumps([sweep.seed, sorted(params.items())])
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4]) >> 1


def build(sweep: Sweep, params: Params, seed: int) -> nn.Module:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    with size_limit():
        model = sweep.model(params)
    if not isinstance(model, nn.Module):
        raise LowbitError(f"`model` must return a torch.nn.Module, not {type(model).__name__}.")
    return model


def recipe_for(sweep: Sweep, params: Params) -> Recipe:
    recipe = sweep.recipe(params)
    if not isinstance(recipe, Recipe):
        raise LowbitError(
            f"`recipe` must return a recipe such as lb.recipes.QAT(), not {type(recipe).__name__}."
        )
    return recipe


def check_lowers(sweep: Sweep, params: Params, model: nn.Module) -> None:
    """Raises Unsupported, before time goes into training, if the targets cannot take the model."""
    _artifact(sweep, model, onnx_will_do=_only_onnxruntime(sweep, params))


def as_variant(outcome: Outcome, name: str) -> Outcome:
    columns = outcome.notes.get("columns", {}) | {"variant": name}
    return replace(outcome, notes=outcome.notes | {"columns": columns})


def hardware() -> dict[str, object]:
    gpu = {"gpu": torch.cuda.get_device_name()} if torch.cuda.is_available() else {}
    return host.describe() | gpu | {"threads": torch.get_num_threads(), "torch": torch.__version__}


def _time(sweep: Sweep, params: Params, graph: Graph, x: np.ndarray) -> float:
    return median(sweep.targets_for(params)[0].time(graph, x)[0].samples_s)


def _fit_baseline(sweep: Sweep, params: Params, job: Job) -> Trained:
    model = _float_model(sweep, params, job.seed)
    if isinstance(sweep.baseline, nn.Module):
        return Trained(model.cpu().eval())
    return recipe_for(sweep, params).for_baseline().fit(model, job)


def _float_model(sweep: Sweep, params: Params, seed: int) -> nn.Module:
    given = sweep.baseline
    return float_twin(given if isinstance(given, nn.Module) else build(sweep, params, seed))


@lru_cache(maxsize=1)
def _teacher(sweep: Sweep, stored: StoredTeacher) -> Teacher:
    model = recipes.load_weights(_float_model(sweep, stored.params, 0), stored.weights).eval()
    data = sweep.data
    return Teacher(model, recipes.predict(model, data, data.train, recipes.pick_device()))


def _finish(sweep: Sweep, params: Params, trained: Trained, job: Job, baseline: bool) -> Outcome:
    data, model = sweep.data, trained.model
    scores = recipes.predict(model, data, data.val, job.device)
    if not np.isfinite(scores).all():
        raise Infeasible("Training diverged: the scores are not finite.")
    predicted = scores.argmax(1).astype(np.min_scalar_type(len(data.classes)))
    outcome = Outcome(
        "complete",
        trained_accuracy=accuracy(scores, data.val.y),
        notes=trained.notes,
        weights=recipes.weights_bytes(model),
        arrays=trained.arrays | {"predicted": predicted},
        children=[_child(sweep, params, *named, job) for named in trained.children.items()],
    )
    onnx_will_do = baseline or _only_onnxruntime(sweep, params)
    artifact = attempt(lambda: _artifact(sweep, model, onnx_will_do))
    if isinstance(artifact, Failure):  # the weights are kept: a baseline can still teach
        return replace(outcome, state=_as_outcome(artifact).state, reason=artifact.reason)
    return replace(outcome, artifact=artifact)


def _child(sweep: Sweep, params: Params, name: str, trained: Trained, job: Job) -> Outcome:
    """A child that goes wrong does not cost its parent."""
    outcome = _as_outcome(attempt(lambda: _finish(sweep, params, trained, job, baseline=False)))
    return replace(as_variant(outcome, name), hardware=hardware())


def _as_outcome(result: Outcome | Failure) -> Outcome:
    if not isinstance(result, Failure):
        return result
    state = "infeasible" if result.kind == "infeasible" else "failed"
    return Outcome(state, result.reason, notes={"traceback": result.trace} if result.trace else {})


def _only_onnxruntime(sweep: Sweep, params: Params) -> bool:
    return all(target.name == "onnxruntime" for target in sweep.targets_for(params))


def _artifact(sweep: Sweep, model: nn.Module, onnx_will_do: bool) -> Artifact:
    try:
        return lower(model, sweep.data)
    except Unsupported:
        if not onnx_will_do:
            raise
    return export.onnx_model(model, sweep.data)
