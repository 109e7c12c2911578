"""A PyTorch tensor as a function of graph nodes that has not been computed yet."""

from dataclasses import dataclass, replace
from math import inf, prod

import numpy as np

from lowbit_bench.graph.ops import Shape


@dataclass(frozen=True)
class Value:
    """clip(bias + the sum of scale * node, low, high), per channel of the nodes, in float64.

    Scales, batch-norms, adds and activations only change these numbers. A node is made when a
    quantiser or a layer needs one, which is how they all fold into a single Rescale.
    """

    terms: dict[int, np.ndarray]  # node -> scale
    bias: np.ndarray
    shape: tuple[int, ...]  # of one sample in PyTorch; reshapes are put off too
    low: float = -inf
    high: float = inf

    @classmethod
    def of(cls, node: int, scale: np.ndarray, bias: np.ndarray, shape: tuple[int, ...]) -> "Value":
        return cls({node: scale}, bias, shape)

    @property
    def node(self) -> int:
        return next(iter(self.terms))

    @property
    def scale(self) -> np.ndarray:
        return self.terms[self.node]

    @property
    def clipped(self) -> bool:
        return self.low > -inf or self.high < inf

    def mapped(self, factor: np.ndarray, shift: np.ndarray) -> "Value":
        """The unclipped part, times `factor` plus `shift`."""
        terms = {node: scale * factor for node, scale in self.terms.items()}
        return replace(self, terms=terms, bias=self.bias * factor + shift, low=-inf, high=inf)


def graph_shape(shape: tuple[int, ...]) -> Shape:
    """A sample's shape as (channels, height, width)."""
    return (shape[0], prod(shape[1:-1]), shape[-1] if len(shape) > 1 else 1)


def uniform(values: np.ndarray, axis: int | None = None) -> bool:
    return bool(np.all(values == values.max(axis, keepdims=True)))


def whole(values: np.ndarray) -> bool:
    """Whether all are integers, but for the error of the float32 scales that they came from."""
    return bool(np.allclose(values, np.rint(values), rtol=1e-6, atol=1e-5))
