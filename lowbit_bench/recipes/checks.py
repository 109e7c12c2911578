"""Checks of a recipe's options. None passes where it is the default."""

import math
from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import Any

from lowbit_bench.errors import LowbitError


def require_count(recipe: object, *names: str, least: int = 1, per_layer: bool = False) -> None:
    wanted = f"a whole number of at least {least}"
    _require(
        recipe, names, lambda n: isinstance(n, Integral) and int(n) >= least, wanted, per_layer
    )


def require_positive(recipe: object, *names: str) -> None:
    _require(recipe, names, lambda x: 0 < x < math.inf, "a positive number")


def require_share(recipe: object, *names: str, whole: bool = False) -> None:
    wanted = "from 0 to 1" if whole else "at least 0 and below 1"
    _require(recipe, names, lambda x: 0 <= x < 1 or (whole and x == 1), wanted)


def require_choice(recipe: object, name: str, choices: Collection[str]) -> None:
    if (value := getattr(recipe, name)) not in list(choices):
        wanted = " or ".join(map(repr, choices))
        raise LowbitError(f"{type(recipe).__name__}: {name} must be {wanted}; got {value!r}.")


def _require(
    recipe: Any,
    names: tuple[str, ...],
    holds: Callable[[Any], bool],
    wanted: str,
    per_layer: bool = False,
) -> None:
    for name in names:
        value = getattr(recipe, name)
        if value is None and recipe.__dataclass_fields__[name].default is None:
            continue
        values = value.values() if per_layer and isinstance(value, Mapping) else [value]
        if not all(isinstance(each, Real) and holds(each) for each in values):
            raise LowbitError(f"{type(recipe).__name__}: {name} must be {wanted}; got {value!r}.")
