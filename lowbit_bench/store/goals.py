"""Objectives and constraints, read the same way by the search and by the queries."""

import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from lowbit_bench import units
from lowbit_bench.errors import LowbitError

DEFAULT_OBJECTIVES = {"accuracy": "maximize", "latency_s": "minimize", "size_bytes": "minimize"}
_COSTS = ("_s", "_bytes", "_bits", "error", "loss", "macs", "bit_ops", "lookups", "_count")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def direction(column: str) -> str:
    """Times, sizes, counts, errors and losses are minimised; anything else is maximised."""
    return "minimize" if column.endswith(_COSTS) else "maximize"


@dataclass(frozen=True)
class Constraint:
    name: str
    comparison: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"\s*(\w+)\s*([<>]=?)(.+)", str(text))
        if not match:
            raise LowbitError(f"Cannot read the constraint {text!r}: write as 'latency_s < 50us'.")
        return cls(match[1], match[2], units.parse(match[1], match[3].strip()))

    def holds(self, value: Any) -> Any:
        """For a number, or for each number of a column. A missing value does not hold."""
        return _COMPARISONS[self.comparison](value, self.bound)

    def excess(self, value: Any) -> Any:
        """How far past the bound, as a share of the bound; negative within it."""
        sign = 1 if "<" in self.comparison else -1
        return sign * (value - self.bound) / (abs(self.bound) or 1)

    def violation(self, value: float) -> float:
        """Positive exactly when the constraint is broken, as Optuna wants it."""
        return self.excess(value) if self.holds(value) else max(1e-12, self.excess(value))

    def __str__(self) -> str:
        return f"{self.name} {self.comparison} {units.show(self.name, self.bound)}"


def breaches(constraints: Iterable[Constraint], figures: Mapping[str, Any], verb: str) -> str:
    """A sentence for each constraint that the figures break. A missing figure breaks none."""
    return " ".join(
        f"{c.name} {verb} {units.show(c.name, figures[c.name])}, which breaks {c}."
        for c in constraints
        if figures.get(c.name) is not None and not c.holds(figures[c.name])
    )
