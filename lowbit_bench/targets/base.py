"""What the search asks of a target."""

import inspect
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from lowbit_bench.data.dataset import Split
from lowbit_bench.graph.onnx_model import Artifact
from lowbit_bench.records import Scalar, Timing


class Target(ABC):
    """Runs an artifact somewhere and measures it. It knows nothing of training.

    Instances hold only options, so they can be pickled. Methods raise Infeasible for a model that
    cannot run here, and TargetUnavailable for a device that is out of reach.
    """

    name: str  # as in records and on the command line; holds no secret
    on_workers = True  # False: the driver measures, as it alone holds the user's SSH keys
    times_baseline = True  # whether the float baseline is measured here too
    concurrency = 1  # how many calls the driver may make at once, as for a pool of boards
    noise = 0.25  # how far off a first timing may be; what is this near the front is timed again

    @abstractmethod
    def prepare(self) -> str:
        """Sets the target up and describes it in a line, or raises LowbitError with the fix."""

    @abstractmethod
    def scores(self, artifact: Artifact, x: np.ndarray) -> np.ndarray:
        """The artifact's class scores for raw samples, computed on the target."""

    @abstractmethod
    def time(self, artifact: Artifact, x: np.ndarray) -> list[Timing]:
        """Times the artifact on some of the raw samples, once for each batch size."""

    def time_quietly(self, artifacts: list[Artifact], x: np.ndarray) -> list[list[Timing]]:
        """Final timings of the front, taken when nothing trains. Rounds are interleaved, so that
        drift touches all artifacts alike. An empty list leaves that artifact's first timing."""
        rounds = [[self.time(artifact, x) for artifact in artifacts] for _ in range(3)]
        for later in rounds[1:]:
            for timings, more in zip(rounds[0], later, strict=True):
                for timing, extra in zip(timings, more, strict=True):
                    timing.samples_s.extend(extra.samples_s)
                    timing.columns.update({k: v for k, v in extra.columns.items() if v is True})
        return rounds[0]

    def least_costs(self, untrained: Artifact, x: np.ndarray) -> dict[str, float]:
        """Figures that no trained model of this shape gets under. The margins are for a busy
        machine, and for the few constants that depend on the weights."""
        timing = self.time(untrained, x)[0]
        sizes = {"size_bytes": timing.size_bytes, "ram_bytes": timing.columns.get("ram_bytes")}
        least = {name: 0.9 * float(size) for name, size in sizes.items() if size}
        return least | {"latency_s": min(timing.samples_s) / 2}

    def shape_key(self, artifact: Artifact) -> str | None:
        """Equal for artifacts that take equally long here whatever their weights, if known."""
        return None

    def show(self, x: np.ndarray) -> None:  # noqa: B027
        """Is given all raw validation samples before anything is measured."""

    def score_columns(self, artifact: Artifact, split: Split) -> dict[str, Scalar]:
        """More columns for the record, from the validation split."""
        return {}

    def options(self) -> dict[str, Any]:
        """What can change this target's figures, as JSON. Records made under other options are
        never mixed with new ones. By default: the keyword arguments that differ from their
        defaults, read from the attributes of the same names."""
        return {
            name: getattr(self, name)
            for name, parameter in inspect.signature(type(self)).parameters.items()
            if parameter.default is not parameter.empty
            and getattr(self, name, parameter.default) != parameter.default
        }

    def close(self) -> None:  # noqa: B027
        """Ends what `prepare` and later calls have started."""
