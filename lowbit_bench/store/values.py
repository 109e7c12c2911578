"""What goes into the store and comes out of it, as plain values that need no SQL."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowbit_bench.graph.onnx_model import Artifact
from lowbit_bench.records import Epoch, Scalar, Timing

REPEAT = "repeat"  # the variant of a child that is its parent's setting with another seed
FINISHED = ("complete", "stopped", "infeasible", "failed")


@dataclass(frozen=True)
class SweepInfo:
    """A sweep as its latest run declared it."""

    name: str
    dataset: str
    data_fingerprint: str
    fingerprint: dict[str, Any]  # part -> hash, so that a change can be named
    objectives: dict[str, str]  # column -> "maximize" or "minimize"
    constraints: list[str]
    space: dict[str, str]  # Optuna distributions as JSON; empty for a define-by-run space
    classes: list[str]
    targets: list[str]  # the first one steers the search
    trials: int  # how many were asked for


@dataclass(frozen=True)
class Run:
    """One start of a driver: the provenance of the trials that it trained."""

    source: str | None  # may hold credentials, so it stays out of reports
    file: str | None
    seed: int
    versions: dict[str, Any]
    hardware: dict[str, Any]


@dataclass(frozen=True)
class Measurement:
    """One artifact on one target. With a `reason` and no timing, the target cannot run it."""

    target: str
    timing: Timing | None
    accuracy: float | None = None
    test_accuracy: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    agreement: float | None = None  # share of predictions that equal the PyTorch model's
    disagrees: bool = False  # the agreement is too low to pass in silence
    provisional: bool = False  # timed beside training
    reason: str | None = None


@dataclass(frozen=True)
class Outcome:
    """All that a trial leaves behind."""

    state: str
    reason: str | None = None
    trained_accuracy: float | None = None
    curve: list[Epoch] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)
    artifact: Artifact | None = None
    weights: bytes | None = None  # safetensors of the PyTorch model
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)  # anything else, read back by name
    hardware: dict[str, Any] = field(default_factory=dict)  # of the worker that trained it
    measurements: list[Measurement] = field(default_factory=list)
    children: list["Outcome"] = field(default_factory=list)  # other models of the same setting


@dataclass(frozen=True)
class Trial:
    """A stored trial, without its large parts."""

    number: int
    state: str
    reason: str | None
    baseline: bool
    parent: int | None
    seed: int
    params: dict[str, Any]
    distributions: dict[str, str]
    trained_accuracy: float | None
    notes: dict[str, Any]
    hardware: dict[str, Any]
    macs: int | None
    bit_ops: int | None
    has_artifact: bool
    measurements: list[Measurement]  # the latest for each target, device and batch size

    @property
    def is_repeat(self) -> bool:
        """A recipe's own children are stored only when they have ended, and name their variant."""
        variant = self.notes.get("columns", {}).get("variant", REPEAT)
        return self.parent is not None and variant == REPEAT


def latency(samples_s: list[float]) -> dict[str, float]:
    """Median, 90th percentile and a 95% interval for the median that assumes no distribution."""
    if not len(samples_s):
        return {}
    ordered = np.sort(samples_s)
    # The number of samples below the true median is binomial(n, 1/2).
    outside = max(0, int(len(ordered) / 2 - 0.98 * len(ordered) ** 0.5) - 1)
    return {
        "latency_s": float(np.median(ordered)),
        "latency_p90_s": float(np.percentile(ordered, 90)),
        "latency_low_s": float(ordered[outside]),
        "latency_high_s": float(ordered[-1 - outside]),
    }


def figures(measurement: Measurement) -> dict[str, Scalar]:
    """The columns that a measurement gives its record."""
    found: dict[str, Scalar] = dict(measurement.metrics)
    if timing := measurement.timing:
        found |= {**timing.columns, **latency(timing.samples_s), "size_bytes": timing.size_bytes}
    return found | {
        "accuracy": measurement.accuracy,
        "test_accuracy": measurement.test_accuracy,
        "agreement": measurement.agreement,
    }


def columns(trial: Trial, measurement: Measurement | None) -> dict[str, Any]:
    """All that an objective or a constraint may name."""
    own = {"trained_accuracy": trial.trained_accuracy, "macs": trial.macs, "bit_ops": trial.bit_ops}
    own |= {f"params_{n}": v for n, v in trial.params.items() if isinstance(v, int | float)}
    return own | (figures(measurement) if measurement else {})
