"""What the search asks of a recipe."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from lowbit_bench.data.dataset import Dataset
from lowbit_bench.graph import Graph
from lowbit_bench.records import Epoch


@dataclass(frozen=True)
class Teacher:
    """The sweep's float baseline, in a form that can travel between processes."""

    model: nn.Module  # plain torch layers
    train_scores: np.ndarray  # its scores on the training split, computed once


@dataclass(frozen=True)
class Job:
    data: Dataset
    device: torch.device
    seed: int
    teacher: Teacher | None = None
    report: Callable[[Epoch], None] = lambda epoch: None  # may raise to stop the training
    time: Callable[[Graph, np.ndarray], float] | None = None  # seconds on the sweep's first target
    key: str | None = None  # equal whenever the same trial runs again; allows checkpoints


@dataclass(frozen=True)
class Trained:
    model: nn.Module  # on the CPU, in eval mode
    notes: dict[str, Any] = field(default_factory=dict)  # JSON; stored with the trial
    children: dict[str, "Trained"] = field(default_factory=dict)  # each becomes a trial of its own
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # stored with the trial


class Recipe(ABC):
    """A way to train and compress a model. It knows nothing of targets."""

    @property
    def needs_teacher(self) -> bool:
        return False

    @property
    def shares_seed(self) -> bool:
        """Whether all settings take the sweep's own seed, so that they can share work."""
        return False

    def outline(self, model: nn.Module, job: Job) -> nn.Module | None:
        """The model in the shape that `fit` will give it, if that is known without training."""
        return None

    @abstractmethod
    def fit(self, model: nn.Module, job: Job) -> Trained:
        """Trains `model`. Raises Infeasible if it diverges."""

    @abstractmethod
    def for_baseline(self) -> "Recipe":
        """The recipe for the float baseline: the same budget, no pruning and no teacher."""
