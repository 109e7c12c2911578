"""Convolutions and dense layers, as a product of input patches and packed weights."""

import math
from typing import Literal

import numpy as np

from lowbit_bench.codegen import weights
from lowbit_bench.codegen.epilogue import Raw
from lowbit_bench.codegen.isa import Isa
from lowbit_bench.codegen.memory import Format, Tensor
from lowbit_bench.graph.ops import BIPOLAR, TERNARY, Conv, Grid, Pair, TensorType

_MAX_ROWS = 16  # of patches in one tile
_CHAINS = 8  # independent sums that hide the latency of one multiply-add


def input_format(node: Conv, source: TensorType, isa: Isa) -> Format:
    """The format that the fastest kernel for this layer reads."""
    if source.grid is None or node.weight_grid is None:
        return Format("f32")
    seen = node.padded_grid(source.grid)
    if node.groups == 1 and TERNARY.holds(np.array(node.weight_grid[:2])):
        if source.grid == node.weight_grid == BIPOLAR and node.pad_value == 0:
            return Format.bits(BIPOLAR)  # padding is masked out, as zero has no code
        # Bit counting costs one pass for each plane. Byte products win from three planes, but
        # later in dense layers, which must unpack each weight for a single use.
        dense = node.output_size(source) == (1, 1)
        if seen.bits <= (4 if dense else 2):
            return Format.bits(seen)
    return Format.whole(seen, isa.signed_bytes)


class MatMul:
    """The geometry and packed weights of one layer; c/matmul.c.j2 turns them into code.

    A `batch` of patches is gathered, and multiplied with one `block` of output channels at a
    time, in tiles of `pixels` patches. If a max `pool` follows, a batch holds whole pools.
    """

    def __init__(
        self, node: Conv, x: Tensor, seen: Grid | None, outputs: int, pool: Pair, isa: Isa
    ) -> None:
        self.pool, self.pooled = pool, math.prod(pool)
        pixels = outputs * self.pooled
        self.node, self.x, self.grid = node, x, node.weight_grid
        form = x.format
        self.outputs = len(node.weight) // node.groups
        self.tap_bytes = form.bytes_for(node.weight.shape[1])
        self.used_bytes = self.tap_bytes * math.prod(node.kernel)
        self.masked = form.step == 2 and any(node.padding) and node.pad_value == 0
        self.product, limit = self._product(seen, isa)

        # Packed weights repeat their pattern of shifts after `period` words.
        packed = self.grid.bits if self.grid and form.kind != "bits" else 8
        period = 8 // math.gcd(8, packed)
        self.word_bytes = 16 if self.grid and form.kind == "f32" else 4
        self.words = -(-self.used_bytes // (self.word_bytes * period)) * period
        self.patch_bytes = self.words * self.word_bytes

        room = isa.accumulators[self.product]
        chains = min(_CHAINS, room)
        wide = max(isa.block, chains // form.planes) if pixels == 1 else isa.block
        self.block = wide * isa.lanes if wide % isa.block == 0 else isa.block * isa.lanes
        vectors = -(-min(self.outputs, self.block) // isa.lanes)
        most = min(_MAX_ROWS, room // vectors) // form.planes
        self.pixels = _tile_size(pixels, most, self.pooled)
        self.batch = max(self.pixels, self.pooled)
        spare = max(1, chains // (vectors * self.pixels * form.planes))
        self.splits = math.gcd(self.words, 2 ** int(math.log2(spare)))
        self.unroll = max(period, self.splits)
        self.run = min(self.words, (limit or self.words) // self.unroll * self.unroll)

        self.rows, self.raw = self._pack(seen)
        self.gathers = not self._input_is_patches()

    @property
    def scratch_bytes(self) -> int:
        planes = self.x.format.planes + self.masked
        return self.gathers * self.batch * planes * self.patch_bytes

    @property
    def unroll_rows(self) -> int:
        return self.rows.shape[1] * self.unroll // self.words

    def pad_byte(self, plane: int) -> int:
        form = self.x.format
        code = (self.node.pad_value - form.zero) // form.step
        return 255 * (code >> plane & 1) if form.kind == "bits" else code % 256

    def _product(
        self, seen: Grid | None, isa: Isa
    ) -> tuple[Literal["count", "short", "dot", "real"], int | None]:
        """The primitive that multiplies, and how many words its narrow sums can hold."""
        if self.grid is None or seen is None:
            return "real", None
        if self.x.format.kind == "bits":
            return "count", isa.count_limit
        limit = (2**15 - 1) // max(1, 2 * self.grid.magnitude * self._largest_code(seen))
        return ("short", limit) if "short" in isa.accumulators and limit >= 8 else ("dot", None)

    def _largest_code(self, seen: Grid) -> int:
        return max(abs(end - self.x.format.zero) for end in seen[:2])

    def _pack(self, seen: Grid | None) -> tuple[np.ndarray, Raw]:
        form, weight = self.x.format, self.node.weight.transpose(0, 2, 3, 1)
        if form.kind == "bits":
            weight = np.pad(weight, [(0, 0)] * 3 + [(0, -weight.shape[3] % 8)])
        matrix = weight.reshape(len(weight), -1)
        if self.grid is None:
            return np.ascontiguousarray(matrix).view("<u4"), Raw(None)
        inputs = self.words * (32 if form.kind == "bits" else 4)
        matrix = np.pad(matrix, [(0, 0), (0, inputs - matrix.shape[1])])
        if seen is None:
            return weights.byte_rows(matrix, self.grid), Raw(None)

        offset = form.zero * matrix.sum(axis=1, dtype=np.int64)
        if form.kind != "bits":
            bound = self.node.fan_in * self.grid.magnitude * self._largest_code(seen)
            return weights.byte_rows(matrix, self.grid), Raw(bound, 1, offset)
        # For a plane a, sum(w * a) = popcount((a ^ negative) & nonzero) - popcount(negative).
        top = 2**form.planes - 1
        offset -= form.step * top * (matrix < 0).sum(axis=1)
        bound = top * self.node.fan_in
        raw = Raw(bound) if self.masked else Raw(bound, form.step, offset)
        return weights.bit_rows(matrix, self.grid), raw

    def _input_is_patches(self) -> bool:
        node = self.node
        pointwise = node.kernel == node.stride == (1, 1)
        plain = node.groups == 1 and not any(node.padding) and self.used_bytes == self.patch_bytes
        return plain and self.pooled == 1 and (pointwise or node.kernel == self.x.shape[1:])


def _tile_size(pixels: int, most: int, pooled: int) -> int:
    """The last tile overlaps the one before, so weigh that waste against loading weights again."""
    fitting = range(1, max(1, min(most, pixels)) + 1)
    sizes = [size for size in fitting if size % pooled == 0 or pooled % size == 0]
    return min(sizes, key=lambda size: -(-pixels // size) * (size + 1))
