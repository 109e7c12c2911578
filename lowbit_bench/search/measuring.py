"""One artifact on one target, as plain functions. They need neither Ray nor SQL."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lowbit_bench.data.dataset import Split
from lowbit_bench.graph.onnx_model import Artifact
from lowbit_bench.metrics import accuracy, balanced_accuracy, mean_iou
from lowbit_bench.records import Timing
from lowbit_bench.store.values import Measurement
from lowbit_bench.sweep import Metric
from lowbit_bench.targets import Target

MIN_AGREEMENT = 0.999


@dataclass(frozen=True)
class Exam:
    """What every artifact of a sweep is scored on."""

    val: Split
    test: Split
    metrics: Mapping[str, Metric] = field(default_factory=dict)


def measure(
    exam: Exam, target: Target, artifact: Artifact, predicted: np.ndarray | None
) -> list[Measurement]:
    """A provisional record for each batch size. `predicted` is PyTorch's, on `exam.val`."""
    target.show(exam.val.x)
    val, test = (target.scores(artifact, split.x) for split in (exam.val, exam.test))
    built_in: dict[str, Metric] = {"balanced_accuracy": balanced_accuracy}
    built_in |= {"mean_iou": mean_iou} if exam.val.y.ndim > 1 else {}
    metrics = {}
    for name, function in {**built_in, **exam.metrics}.items():
        # Copies, so that a metric that works in place cannot change the next one's figure.
        metrics[name] = float(function(val.copy(), exam.val.y.copy()))
        metrics[f"test_{name}"] = float(function(test.copy(), exam.test.y.copy()))
    agreement = None if predicted is None else accuracy(val, predicted)
    scored = Measurement(
        target.name,
        None,
        accuracy=accuracy(val, exam.val.y),
        test_accuracy=accuracy(test, exam.test.y),
        metrics=metrics,
        agreement=agreement,
        disagrees=agreement is not None and agreement < MIN_AGREEMENT,
    )
    columns, shape = target.score_columns(artifact, exam.val), target.shape_key(artifact)
    timings = [
        replace(timing, columns=columns | timing.columns, details=timing.details | {"shape": shape})
        for timing in target.time(artifact, exam.val.x)
    ]
    # An emulator's time is no truer on a quiet machine.
    return [replace(scored, timing=timing, provisional=not timing.emulated) for timing in timings]


def time_quietly(exam: Exam, target: Target, artifacts: Sequence[Artifact]) -> list[list[Timing]]:
    target.show(exam.val.x)
    return target.time_quietly(list(artifacts), exam.val.x)
