"""Packs weights so that one vector load serves one word of input for many output channels.

Output channels lie in lanes, so a sum never crosses lanes. A word is 32 one-bit inputs, 4 bytes
or one float.
"""

import numpy as np

from lowbit_bench.codegen.access import spans
from lowbit_bench.graph.ops import BIPOLAR, Grid


def bit_rows(matrix: np.ndarray, grid: Grid) -> np.ndarray:
    """(outputs, inputs) of -1, 0 and 1 -> (outputs, rows) of uint32.

    Each word has a row of signs and, unless the weights are bipolar, a row of non-zero flags.
    """
    planes = [matrix < 0] if grid == BIPOLAR else [matrix < 0, matrix != 0]
    words = [np.packbits(plane, axis=1, bitorder="little").view("<u4") for plane in planes]
    return np.stack(words, axis=2).reshape(len(matrix), -1)


def byte_rows(matrix: np.ndarray, grid: Grid) -> np.ndarray:
    """(outputs, inputs) -> (outputs, rows) of uint32, at `grid.bits` for each weight.

    Each of a lane's four bytes is a stream of bits of its own, running down the rows, so that
    shifts and masks turn a row into the four weights of a word.
    """
    if grid.bits < 8:
        codes = (np.maximum(matrix.astype(np.int16) - grid.low, 0) // grid.step).astype(np.uint8)
        streams = codes.reshape(len(matrix), -1, 4).transpose(0, 2, 1)
        bits = np.unpackbits(streams[..., None], axis=3, count=grid.bits, bitorder="little")
        packed = np.packbits(bits.reshape(len(matrix), 4, -1), axis=2, bitorder="little")
        matrix = packed.transpose(0, 2, 1).reshape(len(matrix), -1)
    return np.ascontiguousarray(matrix).view("<u4")


def unpack(grid: Grid | None, word: int, lane: int, width: int) -> str:
    """C for a word's weights, as four signed bytes or a float in each lane, from `rows`."""
    bits = grid.bits if grid else 8
    row, shift = divmod(word * bits, 8)
    if grid is None or bits == 8:
        return load_row(row, lane, width)

    def piece(row: int, left: int, mask: int) -> str:
        value = (
            f"shift_{'left' if left > 0 else 'right'}({load_row(row, lane, width)}, {abs(left)})"
        )
        return f"bit_and({value}, splat_byte({mask}))"

    here = min(bits, 8 - shift)
    code = piece(row, grid.step - 1 - shift, (2**here - 1) * grid.step)
    if here < bits:
        rest = piece(row + 1, here + grid.step - 1, (2**bits - 2**here) * grid.step)
        code = f"bit_xor({code}, {rest})"
    return f"add_bytes({code}, splat_byte({grid.low % 256}))"


def load_row(row: int, lane: int, width: int) -> str:
    return f"load(rows + {4 * (row * width + lane)})"


def panels(rows: np.ndarray, groups: int, block: int) -> np.ndarray:
    """The rows in the order that kernels read them: by group, then block of channels, then row."""
    return np.concatenate(
        [
            group[start : start + width].T.ravel()
            for group in np.split(rows, groups)
            for start, width in spans(len(group), block)
        ]
    )
