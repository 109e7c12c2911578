"""`lb.load`: a stored model that answers as it did when it was measured."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from lowbit_bench.analysis.queries import name_of
from lowbit_bench.graph import Graph
from lowbit_bench.graph.onnx_model import Artifact
from lowbit_bench.store import Reader
from lowbit_bench.store.engines import Db
from lowbit_bench.targets import resolve

if TYPE_CHECKING:
    from lowbit_bench.sweep import Sweep


@dataclass(frozen=True)
class Model:
    sweep: str
    trial: int
    classes: list[str] = field(repr=False)
    artifact: Artifact = field(repr=False)

    def scores(self, x: ArrayLike) -> np.ndarray:
        """Class scores for a batch of raw samples, from the compiled artifact."""
        target = resolve("cpu" if isinstance(self.artifact, Graph) else "onnxruntime")
        return target.scores(self.artifact, np.asarray(x))

    def predict(self, x: ArrayLike) -> np.ndarray:
        """Each sample's position in `classes`."""
        return self.scores(x).argmax(1)


def load(sweep: "str | Sweep", trial: int, db: Db = None) -> Model:
    """A trial's model, with `.predict(x)` and `.scores(x)`. It needs no sweep file and no torch."""
    name = name_of(sweep)
    with Reader(db) as store:
        artifact = store.artifact(name, trial)
        return Model(name, int(trial), store.sweep(name).classes, artifact)
