"""Plain values that pass from recipes and targets, through the search, into the store."""

from dataclasses import dataclass, field
from typing import Any

Scalar = bool | int | float | str | None


@dataclass(frozen=True)
class Epoch:
    """One point of a learning curve, from the PyTorch model on the validation split."""

    epoch: int
    loss: float
    accuracy: float
    seconds: float
    confusion: list[list[int]] | None = None  # [true][predicted]; None with very many classes


@dataclass(frozen=True)
class Timing:
    """One artifact on one device at one batch size."""

    device: str  # times are comparable only within one device
    runtime: str  # such as "c-avx512"
    size_bytes: int
    samples_s: list[float]  # seconds for one call from raw input to class; summaries derive from it
    batch: int = 1
    emulated: bool = False
    estimated: bool = False
    columns: dict[str, Scalar] = field(default_factory=dict)  # added to the record, as ram_bytes
    details: dict[str, Any] = field(default_factory=dict)  # JSON: hardware, compiler, flags
