"""How tensors and constants lie in memory.

Tensors are channel-last and dense. In the `bits` format each bit of the code has a plane of its
own, in which a pixel takes whole bytes and spare bits are zero.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from lowbit_bench.graph.ops import INT8, UINT8, Grid, Shape

VECTOR_BYTES = 64  # the widest vector: the alignment, and how far a load may pass the end


@dataclass(frozen=True)
class Format:
    """value = zero + step * what is stored."""

    kind: Literal["bits", "u8", "s8", "i32", "f32"]
    zero: int = 0
    step: int = 1
    planes: int = 1

    @classmethod
    def bits(cls, grid: Grid) -> "Format":
        return cls("bits", grid.low, grid.step, grid.bits)

    @classmethod
    def whole(cls, grid: Grid | None, signed_bytes: bool) -> "Format":
        """The smallest format in which each value has an address of its own."""
        if grid is None:
            return cls("f32")
        if grid.high - grid.low > 255:
            return cls("i32")
        byte = INT8 if signed_bytes else UINT8
        fits = byte.low <= grid.low and grid.high <= byte.high
        return cls("s8" if signed_bytes else "u8", 0 if fits else grid.low - byte.low)

    def bytes_for(self, channels: int) -> int:
        """Within one plane."""
        if self.kind == "bits":
            return -(-channels // 8)
        return channels if self.kind in ("u8", "s8") else 4 * channels


@dataclass(eq=False)
class Buffer:
    size: int
    offset: int | None = None  # in the workspace; None for the caller's input


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    format: Format
    buffer: Buffer
    is_input: bool = False  # the caller's memory, which no load may run past

    @classmethod
    def new(cls, shape: Shape, format: Format) -> "Tensor":
        size = format.planes * shape[1] * shape[2] * format.bytes_for(shape[0])
        return cls(shape, format, Buffer(size))

    @property
    def channels(self) -> int:
        return self.shape[0]

    @property
    def pixels(self) -> int:
        return self.shape[1] * self.shape[2]

    @property
    def pixel_bytes(self) -> int:
        return self.format.bytes_for(self.channels)

    @property
    def plane_bytes(self) -> int:
        return self.pixels * self.pixel_bytes


@dataclass(frozen=True)
class Constant:
    offset: int
    stride: int  # bytes from one channel's value to the next; 0 if all share one


@dataclass
class Constants:
    """One step's share of the model's constant data. No learned value enters the C source."""

    data: bytearray = field(default_factory=bytearray)

    def append(self, values: np.ndarray) -> int:
        offset = len(self.data)
        self.data += values.tobytes() + bytes(-values.nbytes % 4)
        return offset

    def floats(self, values: np.ndarray | float) -> Constant:
        return self._per_channel(np.atleast_1d(values), "<f4", "<f4")

    def integers(self, values: np.ndarray, bound: int) -> Constant:
        return self._per_channel(values, "<i2" if bound < 2**15 - 1 else "<i4", "<i4")

    def _per_channel(self, values: np.ndarray, each: str, shared: str) -> Constant:
        if np.all(values == values[0]):
            return Constant(self.append(values[:1].astype(shared)), 0)
        return Constant(self.append(values.astype(each)), np.dtype(each).itemsize)


def allocate(uses: list[list[Buffer]]) -> int:
    """Places the buffers that each step uses, reusing those no longer needed. Returns the size."""
    lives: dict[Buffer, range] = {}
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            lives[buffer] = range(lives.get(buffer, [step])[0], step + 1)
    placed: list[tuple[int, int, range]] = []
    for buffer, life in sorted(lives.items(), key=lambda item: -item[0].size):
        offset = 0
        for start, end, other in sorted(placed, key=lambda place: place[0]):
            alive = other.start < life.stop and life.start < other.stop
            if alive and start < offset + buffer.size:
                offset = max(offset, end + -end % VECTOR_BYTES)
        buffer.offset = offset
        placed.append((offset, offset + buffer.size, life))
    return max(end for _, end, _ in placed) + VECTOR_BYTES
