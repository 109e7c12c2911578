"""How many workers to ask for, and what each one gets."""

import math
from dataclasses import dataclass

from lowbit_bench.errors import LowbitError

_TRIALS_PER_GPU = 4
_SMALL_MODEL_WEIGHTS = 5_000_000  # a larger one gets a GPU to itself


@dataclass(frozen=True)
class Share:
    workers: int
    gpus: float  # of each


@dataclass(frozen=True)
class Demand:
    workers: int | None
    gpus_per_trial: float | None
    tasks: int  # more workers than this would have nothing to do
    most_weights: int

    def share(self, cpus: int, gpus: int) -> Share:
        """Each worker takes one CPU. Where there are GPUs, only those that get one are made."""
        each = self._gpus_each(self.workers or cpus, gpus)
        fitting = min(cpus, gpus * math.floor(1 / each + 1e-9)) if each else cpus
        return Share(max(1, min(self.workers or fitting, self.tasks)), each)

    def require_gpus(self, gpus: int) -> None:
        if self.gpus_per_trial and not gpus:
            raise LowbitError(
                "--gpus-per-trial asks for a GPU, but no node of the cluster has one."
            )

    def _gpus_each(self, workers: int, gpus: int) -> float:
        if self.gpus_per_trial is not None or not gpus:
            return self.gpus_per_trial or 0.0
        most = _TRIALS_PER_GPU if self.most_weights < _SMALL_MODEL_WEIGHTS else 1
        # Packed no tighter than needed, because Ray fills one GPU before it uses the next.
        sharing = max(1, math.ceil(min(workers, self.tasks) / gpus))
        return math.floor(1e4 / (sharing if self.workers else min(most, sharing))) / 1e4
