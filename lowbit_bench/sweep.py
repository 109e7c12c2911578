"""What a user declares, and its validation."""

import difflib
import inspect
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler

from lowbit_bench.data.dataset import Dataset
from lowbit_bench.errors import LowbitError
from lowbit_bench.store.goals import DEFAULT_OBJECTIVES, Constraint, direction
from lowbit_bench.targets import Target, resolve

if TYPE_CHECKING:
    from torch import nn

    from lowbit_bench.recipes.base import Recipe

Params = Mapping[str, Any]
Metric = Callable[[np.ndarray, np.ndarray], float]  # of scores and labels

MAX_PARAMETERS = 1_000
MAX_CHOICES = 10_000  # of one parameter; a wider range is a distribution
FIGURES = (
    *("accuracy", "balanced_accuracy", "trained_accuracy", "agreement", "macs", "bit_ops"),
    "mean_iou",
    *("latency_s", "latency_p90_s", "latency_low_s", "latency_high_s", "size_bytes", "ram_bytes"),
)
_LABELS = (
    *("sweep", "trial", "parent", "state", "reason", "dataset", "target", "device", "batch"),
    *("runtime", "emulated", "estimated", "provisional", "baseline", "disagrees", "finished_at"),
    *("seed", "variant", "seeds", "mean_accuracy", "mean_low_accuracy", "mean_high_accuracy"),
)


class BadField(LowbitError):
    """One argument of `Sweep` is wrong."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field


@dataclass(frozen=True)
class Origin:
    """The file that declared a sweep, as it was then."""

    file: Path
    source: str
    is_sweep_file: bool = False  # not a script, which only Python can run


def _calling_file() -> Origin | None:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") == __name__:
        frame = frame.f_back
    file = Path(frame.f_globals.get("__file__") or "") if frame else Path()
    return Origin(file.absolute(), file.read_text("utf-8")) if file.is_file() else None


@dataclass(frozen=True, kw_only=True, eq=False)
class Sweep:
    """A search over models and recipes. docs/sweeps.md describes each argument."""

    data: Dataset
    space: Mapping[str, Any] | Callable[[Any], Params | None]
    model: "Callable[[Params], nn.Module]"
    recipe: "Callable[[Params], Recipe]"
    targets: Sequence[str | Target | Callable[[Params], Target]] = ("cpu",)
    trials: int = 24
    repeats: int = 1
    baseline: "nn.Module | Params | Literal[False] | None" = None
    name: str | None = None
    objectives: Sequence[str] | Mapping[str, str] = tuple(DEFAULT_OBJECTIVES)
    constraints: Sequence[str] = ()
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    sampler: BaseSampler | None = None
    first: Sequence[Params] = ()
    seed: int = 0
    origin: Origin | None = field(default_factory=_calling_file, repr=False)

    def __post_init__(self) -> None:
        with self._checking("data"):
            _expect(isinstance(self.data, Dataset), "a set such as lb.data.mnist()", self.data)
        with self._checking("space"):
            self._set("space", self.space if callable(self.space) else _space(self.space))
        for name in ("model", "recipe"):
            with self._checking(name):
                _function_of_params(getattr(self, name))
        with self._checking("targets"):
            self._set("targets", _targets(self.targets))
        for name, least in (("trials", 1), ("repeats", 1), ("seed", 0)):
            with self._checking(name):
                self._set(name, _whole(getattr(self, name), least))
        with self._checking("baseline"):
            self._set("baseline", _baseline(self.baseline))
        with self._checking("name"):
            fits = isinstance(self.name, str) and self.name.isprintable() and self.name.strip()
            _expect(self.name is None or fits, "a line of text", self.name)
        with self._checking("metrics"):
            _check_metrics(self.metrics)
        with self._checking("objectives"):
            self._set("objectives", _objectives(self.objectives, self.metrics))
        with self._checking("constraints"):
            self._set("constraints", _listed(self.constraints))
            for text in self.constraints:
                _check_figure(Constraint.parse(text).name, self.metrics)
        with self._checking("sampler"):
            wanted = "an instance from optuna.samplers"
            _expect(isinstance(self.sampler, BaseSampler | None), wanted, self.sampler)
        with self._checking("first"):
            self._set("first", tuple(plain_params(params) for params in _listed(self.first)))

    @property
    def stored_name(self) -> str:
        """The name in the database. A stand-in for the data never shares it with the real set."""
        name = self.name or (self.origin.file.stem if self.origin else self.data.name)
        marked = not self.data.stand_in or name.endswith(f"-{self.data.name}")
        return name if marked else f"{name}-{self.data.name}"

    def targets_for(self, params: Params) -> list[Target]:
        """The targets, with the options that this setting gives them."""
        return [resolve(entry(params) if callable(entry) else entry) for entry in self.targets]

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    @contextmanager
    def _checking(self, name: str) -> Iterator[None]:
        try:
            yield
        except LowbitError as error:
            raise BadField(name, str(error)) from None


def plain_params(params: Params) -> dict[str, Any]:
    """A setting in the values that a record can hold."""
    _expect(isinstance(params, Mapping), "a dict of parameters", params)
    return {name: _plain(name, value) for name, value in params.items()}


def _plain(name: str, value: Any) -> Any:
    _expect(isinstance(name, str) and name.isprintable() and name, "text as a name", name)
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, bool | int | float | str | None):
        raise LowbitError(
            f"{name!r} takes the value {value!r}, but records hold only numbers, text, booleans "
            "and None. Sweep over names, and look each up in `model` or `recipe`."
        )
    _expect(not isinstance(value, float) or math.isfinite(value), f"finite {name!r}", value)
    return value


def _expect(holds: object, wanted: str, found: object) -> None:
    if not holds:
        shown = repr(found) if len(repr(found)) < 60 else f"a {type(found).__name__}"
        raise LowbitError(f"expected {wanted}, got {shown}.")


def _whole(value: Any, least: int) -> int:
    fits = (
        isinstance(value, int | np.integer)
        and not isinstance(value, bool)
        and least <= value < 2**31
    )
    _expect(fits, f"a whole number from {least} to 2^31", value)
    return int(value)


def _listed(values: Any) -> tuple[Any, ...]:
    many = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    return tuple(values) if many else (values,)


def _space(space: Any) -> dict[str, BaseDistribution]:
    _expect(isinstance(space, Mapping), "a dict or a function of an Optuna trial", space)
    _expect(len(space) <= MAX_PARAMETERS, f"at most {MAX_PARAMETERS} parameters", len(space))
    return {name: _distribution(name, values) for name, values in space.items()}


def _distribution(name: str, values: Any) -> BaseDistribution:
    _plain(name, None)
    if isinstance(values, CategoricalDistribution):
        values = list(values.choices)
    if isinstance(values, BaseDistribution):
        return values
    # A tuple could mean a range or two choices, and a wrong guess would pass in silence.
    fits = isinstance(values, list | range | np.ndarray)
    _expect(fits, f"a list or an Optuna distribution for {name!r}", values)
    if not 0 < len(values) <= MAX_CHOICES:
        raise LowbitError(
            f"{name!r} has {len(values)} choices. Give 1 to {MAX_CHOICES}, or a distribution."
        )
    return CategoricalDistribution(list(dict.fromkeys(_plain(name, value) for value in values)))


def _function_of_params(function: Any) -> None:
    wanted = "a function of the parameters, such as `lambda p: ...`"
    _expect(callable(function) and not _is_module(function), wanted, function)


def _is_module(value: object) -> bool:
    from torch import nn

    return isinstance(value, nn.Module)


def _targets(targets: Any) -> tuple[Any, ...]:
    entries = _listed(targets)
    _expect(entries, "at least one target", targets)
    for entry in entries:
        _expect(not isinstance(entry, type), "an instance, such as lb.targets.CPU()", entry)
    return tuple(entry if callable(entry) else resolve(entry) for entry in entries)


def _baseline(baseline: Any) -> Any:
    if isinstance(baseline, Mapping):
        return plain_params(baseline)
    fits = baseline is None or baseline is False or _is_module(baseline)
    _expect(fits, "a trained module, a dict of parameters or False", baseline)
    return baseline


def _check_metrics(metrics: Any) -> None:
    _expect(isinstance(metrics, Mapping), "a dict of name -> function(scores, labels)", metrics)
    for name, function in metrics.items():
        _expect(isinstance(name, str) and re.fullmatch(r"\w+", name), "one word as a name", name)
        if name in FIGURES or name in _LABELS or name.startswith(("test_", "params_")):
            raise LowbitError(f"{name!r} is taken by a column of the records. Rename it.")
        _expect(callable(function), f"a function of scores and labels for {name!r}", function)


def _objectives(objectives: Any, metrics: Iterable[str]) -> dict[str, str]:
    names = tuple(objectives) if isinstance(objectives, Mapping) else _listed(objectives)
    _expect(names, "at least one column", objectives)
    for name in names:
        _check_figure(name, metrics)
    if not isinstance(objectives, Mapping):
        return {name: direction(name) for name in names}
    for way in objectives.values():
        _expect(way in ("minimize", "maximize"), '"minimize" or "maximize"', way)
    return dict(objectives)


def _check_figure(name: Any, metrics: Iterable[str]) -> None:
    """A target may add columns, so a name unlike any of ours waits for the first record."""
    _expect(isinstance(name, str), "the name of a column", name)
    if name.startswith("test_"):
        raise LowbitError(
            f"{name!r} comes from the test split, which must not steer the search. "
            f"Use {name.removeprefix('test_')!r}, the same figure on the validation split."
        )
    known = [*FIGURES, *metrics]
    near = [column for column in known if column.startswith(name)]
    near += difflib.get_close_matches(name, known, cutoff=0.85)
    if name not in known and near:
        raise LowbitError(f"there is no column {name!r}. Did you mean {near[0]!r}?")
