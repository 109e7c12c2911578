"""The operations of the integer graph, and the type that each one yields.

Every tensor is one sample of shape (channels, height, width); a vector is (n, 1, 1). Apart from
`label`, which never reaches generated code, all fields are numbers or fixed words.
"""

import math
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, NonNegativeInt, PositiveInt

Shape = tuple[PositiveInt, PositiveInt, PositiveInt]
Pair = tuple[PositiveInt, PositiveInt]
Padding = tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt]


class Grid(NamedTuple):
    """The integers low, low + step, ..., high."""

    low: int
    high: int
    step: Literal[1, 2] = 1

    @property
    def bits(self) -> int:
        return max(1, ((self.high - self.low) // self.step).bit_length())

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def holds(self, values: np.ndarray | int) -> bool:
        offsets = np.asarray(values, np.int64) - self.low
        inside = (offsets >= 0) & (offsets <= self.high - self.low)
        return bool(np.all(inside & (offsets % self.step == 0)))

    def including(self, value: int) -> "Grid":
        return self if self.holds(value) else Grid(min(self.low, value), max(self.high, value))


BIPOLAR = Grid(-1, 1, 2)
TERNARY = Grid(-1, 1)
UINT8 = Grid(0, 255)
INT8 = Grid(-128, 127)


class TensorType(NamedTuple):
    shape: Shape
    grid: Grid | None  # None: float32

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


class Op(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    inputs: tuple[NonNegativeInt, ...] = ()  # positions of earlier nodes
    label: str = ""  # the layer's name in the user's model

    def infer(self, *inputs: TensorType) -> TensorType:
        """The output's type. Raises ValueError if the op is not legal on these inputs."""
        raise NotImplementedError


class Input(Op):
    """One raw sample, as the data set holds it."""

    op: Literal["input"] = "input"
    shape: Shape
    dtype: Literal["uint8", "float32"]

    def infer(self, *inputs: TensorType) -> TensorType:
        require(not inputs, "the input takes no inputs")
        return TensorType(self.shape, UINT8 if self.dtype == "uint8" else None)


class Window(Op):
    """An op over a sliding window. Positions outside the input read as `pad_value`."""

    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = (0, 0, 0, 0)  # top, left, bottom, right
    pad_value: int = 0

    def output_size(self, source: TensorType) -> tuple[int, int]:
        sizes = []
        for axis in (0, 1):
            padded = source.shape[axis + 1] + self.padding[axis] + self.padding[axis + 2]
            reach = self.dilation[axis] * (self.kernel[axis] - 1) + 1
            require(reach <= padded, "the window is larger than its input")
            sizes.append((padded - reach) // self.stride[axis] + 1)
        require(source.grid or self.pad_value == 0, "float inputs are padded with zero")
        return sizes[0], sizes[1]

    def padded_grid(self, grid: Grid) -> Grid:
        """The values that the window can see."""
        return grid.including(self.pad_value) if any(self.padding) else grid


class Conv(Window):
    """A convolution without bias; a dense layer is one whose kernel covers its whole input.

    Integer weights on an integer input give exact int32 sums. Anything else gives float32.
    """

    op: Literal["conv"] = "conv"
    weight: np.ndarray  # (out, in / groups, *kernel): int8 on `weight_grid`, else float32
    weight_grid: Grid | None
    groups: PositiveInt = 1

    @property
    def fan_in(self) -> int:
        return math.prod(self.weight.shape[1:])

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = inputs
        outputs, per_group, *kernel = self.weight.shape
        require(outputs and tuple(kernel) == self.kernel, "weights do not match the kernel")
        require(per_group * self.groups == source.shape[0], "weights do not match the input")
        require(outputs % self.groups == 0, "outputs do not divide into the groups")
        shape = (outputs, *self.output_size(source))
        if self.weight_grid is None:
            require(self.weight.dtype == np.float32, "float weights must be float32")
            require(np.isfinite(self.weight).all(), "weights are not finite")
            return TensorType(shape, None)
        grid = self.weight_grid
        odd = grid.low == -grid.high and grid.high % 2
        require(INT8.holds(np.array(grid[:2])) and (grid.step == 1 or odd), "bad weight grid")
        require(self.weight.dtype == np.int8 and grid.holds(self.weight), "weights are off grid")
        if source.grid is None:
            return TensorType(shape, None)
        seen = self.padded_grid(source.grid)
        require(seen.high - seen.low < 256, "integer inputs must fit 8 bits")
        bound = self.fan_in * grid.magnitude * seen.magnitude
        return TensorType(shape, Grid(-bound, bound))


class Pool(Window):
    """The largest value or the sum of each window. `max` skips the padding."""

    op: Literal["pool"] = "pool"
    mode: Literal["max", "sum"]

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = inputs
        shape = (source.shape[0], *self.output_size(source))
        if source.grid is None or self.mode == "max":
            return TensorType(shape, source.grid)
        seen, taps = self.padded_grid(source.grid), math.prod(self.kernel)
        return TensorType(shape, Grid(seen.low * taps, seen.high * taps))


class Rescale(Op):
    """Scales, batch-norm, residual add, activation and quantiser, folded into one step.

    y = bias + x0 * scale[0] + x1 * scale[1] + ..., left to right, per channel, with every
    product and sum rounded to float32 (never fused), so that all back ends agree. Then y is
    clipped to [low, high] and, by `mode`, kept, rounded half to even, or made +1 if y >= 0 else -1.
    """

    op: Literal["rescale"] = "rescale"
    scale: np.ndarray  # float32 (inputs, channels)
    bias: np.ndarray  # float32 (channels,)
    mode: Literal["float", "round", "sign"]
    low: FiniteFloat | None = None
    high: FiniteFloat | None = None

    def infer(self, *inputs: TensorType) -> TensorType:
        require(len({source.shape for source in inputs}) == 1, "inputs differ in shape")
        shape = inputs[0].shape
        require(self.scale.shape == (len(inputs), shape[0]), "scales do not match the inputs")
        require(self.bias.shape == (shape[0],), "biases do not match the inputs")
        for values in (self.scale, self.bias):
            require(values.dtype == np.float32, "scales must be float32")
            require(np.isfinite(values).all(), "scales are not finite")
        low, high = self.low, self.high
        require(low is None or high is None or low <= high, "the clip range is empty")
        if self.mode == "sign":
            require(low is None and high is None, "a sign takes no clip range")
            return TensorType(shape, BIPOLAR)
        if self.mode == "float":
            return TensorType(shape, None)
        if low is None or high is None or low % 1 or high % 1 or max(-low, high) > 2**22:
            raise ValueError("rounding needs whole bounds within 2^22")
        return TensorType(shape, Grid(int(low), int(high)))


class Concat(Op):
    """Joins along the channels."""

    op: Literal["concat"] = "concat"

    def infer(self, *inputs: TensorType) -> TensorType:
        require(len({source.shape[1:] for source in inputs}) == 1, "inputs differ in size")
        shape = (sum(source.shape[0] for source in inputs), *inputs[0].shape[1:])
        grids = [source.grid for source in inputs if source.grid]
        if not grids:
            return TensorType(shape, None)
        require(len(grids) == len(inputs), "inputs mix integers and floats")
        if len(set(grids)) == 1:
            return TensorType(shape, grids[0])
        return TensorType(shape, Grid(min(g.low for g in grids), max(g.high for g in grids)))


class Upsample(Op):
    """Nearest-neighbour upsampling by whole factors."""

    op: Literal["upsample"] = "upsample"
    factor: Pair

    def infer(self, *inputs: TensorType) -> TensorType:
        (((channels, height, width), grid),) = inputs
        return TensorType((channels, height * self.factor[0], width * self.factor[1]), grid)


class Reshape(Op):
    """The same values in the same channel-major order, under another shape."""

    op: Literal["reshape"] = "reshape"
    shape: Shape

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = inputs
        require(source.size == math.prod(self.shape), "the sizes differ")
        return TensorType(self.shape, source.grid)


class BitPlanes(Op):
    """Channel 8i + b is +1 if bit b of the byte in channel i is set, else -1."""

    op: Literal["bit_planes"] = "bit_planes"

    def infer(self, *inputs: TensorType) -> TensorType:
        (((channels, height, width), grid),) = inputs
        require(grid == UINT8, "bit-planes need bytes")
        return TensorType((8 * channels, height, width), BIPOLAR)


Node = Annotated[
    Input | Conv | Pool | Rescale | Concat | Upsample | Reshape | BitPlanes,
    Field(discriminator="op"),
]
