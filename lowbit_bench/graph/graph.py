"""A whole network, checked when it is made."""

import math
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, PositiveInt, model_validator

from lowbit_bench.errors import LowbitError
from lowbit_bench.graph.ops import Input, Node, TensorType, require

MAX_TENSOR_SIZE = 2**28  # keeps every index in generated C within an int


class Graph(BaseModel):
    """Nodes in running order, from the raw input (first) to float32 class scores (last)."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    nodes: tuple[Node, ...]
    input_shape: tuple[PositiveInt, ...]  # of one sample, as users pass it
    output_shape: tuple[PositiveInt, ...]  # (classes,) or (classes, height, width)
    classes: tuple[str, ...] = ()

    @cached_property
    def types(self) -> list[TensorType]:
        """The type of each node's output."""
        types: list[TensorType] = []
        for position, node in enumerate(self.nodes):
            try:
                require(isinstance(node, Input) == (position == 0), "only the first is the input")
                require(all(i < position for i in node.inputs), "it reads a later node")
                result = node.infer(*(types[i] for i in node.inputs))
                require(result.size <= MAX_TENSOR_SIZE, "its output has more than 2^28 values")
                require(not result.grid or result.grid.magnitude < 2**31, "it can overflow int32")
            except ValueError as error:
                raise ValueError(f"node {position} ({node.label or node.op}): {error}") from None
            types.append(result)
        return types

    @model_validator(mode="after")
    def _verify(self) -> Self:
        require(len(self.nodes) > 1 and self.output_shape, "the graph is empty")
        first, last = self.types[0], self.types[-1]
        require(first.size == math.prod(self.input_shape), "the input shape does not match")
        require(last.size == math.prod(self.output_shape), "the output shape does not match")
        require(last.shape[0] == self.output_shape[0], "the classes are not the channels")
        require(last.grid is None, "scores must be floats")
        return self

    @property
    def input_dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.types[0].grid else np.float32)

    def consumers(self, position: int) -> list[int]:
        return [i for i, node in enumerate(self.nodes) for j in node.inputs if j == position]

    def check_inputs(self, x: ArrayLike) -> np.ndarray:
        return check_inputs(x, self.input_shape, self.input_dtype)


def check_inputs(x: ArrayLike, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`x` as a contiguous batch of raw samples. Refuses what a cast or reshape would garble."""
    batch = np.asarray(x)
    sample = tuple(n for n in batch.shape[1:] if n != 1)
    accepted = (tuple(n for n in shape if n != 1), (math.prod(shape),))
    if batch.ndim < 2 or sample not in accepted:
        raise LowbitError(f"Expected a batch of samples of shape {shape}, got {batch.shape}.")
    if batch.dtype.kind not in "biuf":
        raise LowbitError(f"Inputs must be numbers, got {batch.dtype}.")
    with np.errstate(invalid="ignore", over="ignore"):
        raw = np.ascontiguousarray(batch, dtype)
    if dtype == np.float32 and not np.isfinite(raw).all():
        raise LowbitError("Inputs hold missing or infinite values.")
    if dtype == np.uint8 and batch.dtype != dtype and not np.array_equal(raw, batch):
        raise LowbitError("This model takes raw bytes (whole numbers 0 to 255), not scaled values.")
    return raw.reshape(len(raw), *shape)
