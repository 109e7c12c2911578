"""What the search asks of a target."""

from abc import ABC, abstractmethod

import numpy as np

from lowbit_bench.graph.onnx_model import Artifact
from lowbit_bench.records import Timing


class Target(ABC):
    """Runs an artifact somewhere and measures it. It knows nothing of training.

    Instances hold only options, so they can be pickled. Methods raise Infeasible for a model that
    cannot run here, and TargetUnavailable for a device that is out of reach.
    """

    name: str  # as in records and on the command line; holds no secret
    on_workers = True  # False: the driver measures, as it alone holds the user's SSH keys
    times_baseline = True  # whether the float baseline is measured here too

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
        drift touches all artifacts alike."""
        rounds = [[self.time(artifact, x) for artifact in artifacts] for _ in range(3)]
        for later in rounds[1:]:
            for timings, more in zip(rounds[0], later, strict=True):
                for timing, extra in zip(timings, more, strict=True):
                    timing.samples_s.extend(extra.samples_s)
        return rounds[0]

    def shape_key(self, artifact: Artifact) -> str | None:
        """Equal for artifacts that take equally long here whatever their weights, if known."""
        return None
