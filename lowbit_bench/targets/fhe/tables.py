"""The cheapest chain of encrypted look-ups that computes one neuron's table.

A look-up of p bits splits the ciphertext's circle into 2^(p+1) boxes, and its price doubles with
each bit above four. Three facts make tables narrower than the accumulators that they read:

- Fold. The far half of the circle is usually left empty, since it yields the near half's values
  mirrored. An activation's two flat ends are each other's mirror image, so they may lie there.
- Squeeze. A coarse look-up that may miss by one box can still say how far a value can move towards
  the thresholds without leaving a flat end. Moving it shrinks the range and changes no result.
- Rounding, on request, drops low bits and moves each threshold to the nearest edge that is left.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from lowbit_bench.errors import Infeasible

MAX_BITS = 8  # past this, Concrete changes to an encoding that is slower still
DEFAULT_P_ERROR = 2.0**-40


class Policy(NamedTuple):
    """What a plan may give up."""

    p_error: float = DEFAULT_P_ERROR
    rounding_bits: int | None = None  # of the look-up that is left
    approximate: bool = False

    @property
    def cheap_bits(self) -> int:
        """Look-ups of up to this width cost about the same, at the keys that Concrete picks."""
        return 4 + (self.p_error >= 1e-6) + (self.p_error >= 1e-2)

    def without_rounding(self) -> "Policy":
        return Policy(self.p_error)


@dataclass(frozen=True)
class Step:
    """Reads x, less the results of the steps before it, plus `offset`, modulo 2^precision."""

    offset: float
    precision: int
    table: np.ndarray  # one entry a box, round the whole circle; opposite entries have one sum

    @property
    def bits(self) -> int:
        return len(self.table).bit_length() - 2

    def widened(self, bits: int) -> "Step":
        """The same step with smaller boxes, so that it can share the keys of wider ones."""
        box, parts = 2**self.precision / len(self.table), 2 ** (bits - self.bits)
        return Step(self.offset + (box - box / parts) / 2, self.precision, self.table.repeat(parts))


@dataclass(frozen=True)
class Plan:
    """table[x] = first + gain * (the last step's result, or x if there are no steps)."""

    first: int
    gain: int
    steps: tuple[Step, ...] = ()


def plan(table: np.ndarray, policy: Policy) -> Plan:
    """How to compute table[x] for an encrypted x in range(len(table))."""
    first, slopes = int(table[0]), np.diff(table)
    if np.all(slopes == slopes[:1]):
        return Plan(first, int(slopes[:1].sum()))
    gain = 1 if (slopes % 2).any() else 2
    codes = (table - first) // gain
    options = [_exact(codes, policy.cheap_bits), _rounded(codes, policy)]
    if not any(options):
        raise Infeasible(
            f"its table needs a {_bits(*_reach(codes))}-bit look-up, and the widest is {MAX_BITS}. "
            "Use fewer bits, fewer inputs per neuron, or rounding_bits"
        )
    chains = [steps for steps in options if steps]
    cheapest = min(chains, key=lambda steps: sum(_price(s.bits, policy.cheap_bits) for s in steps))
    return Plan(first, gain, tuple(cheapest))


def _price(bits: int, cheap: int) -> float:
    """Rough relative times, only to choose between chains."""
    return 1 + bits / 100 if bits <= cheap else 2.3 ** (bits - cheap)


def _edges(table: np.ndarray) -> np.ndarray:
    """Each x whose entry differs from the one before."""
    return np.flatnonzero(np.diff(table)) + 1


def _reach(table: np.ndarray) -> tuple[int, int, int]:
    """The lengths of the flat start, of the part that changes, and of the flat end."""
    edges = _edges(table)
    if not edges.size:
        return 0, 1, 0
    return int(edges[0] - 1), int(edges[-1] - edges[0] + 1), int(len(table) - 1 - edges[-1])


def _bits(below: int, middle: int, above: int) -> int:
    """The narrowest look-up in which only flat ends lie opposite each other."""
    return max(1, (middle + max(below, above) - 1).bit_length())


def _folded(table: np.ndarray, start: float = 0, dropped: int = 0) -> Step:
    """One look-up that gives table[i] at x = start + i * 2^dropped."""
    bits = _bits(*_reach(table))
    near = table[np.minimum(np.arange(2**bits), len(table) - 1)]
    return Step(-start, bits + 1 + dropped, np.concatenate([near, table[0] + table[-1] - near]))


@cache
def _squeezes(below: int, middle: int, above: int, cheap: int) -> tuple[float, tuple[int, ...]]:
    """The price of the cheapest exact chain, and the bits that each of its squeezes drops."""
    bits = _bits(below, middle, above)
    options: list[tuple[float, tuple[int, ...]]] = [
        (_price(bits, cheap) if bits <= MAX_BITS else math.inf, ())
    ]
    for coarse in range(cheap, min(bits, MAX_BITS)):
        dropped = max(1, (below + middle + above - 1).bit_length() - coarse)
        slack = 2 * 2**dropped - 2
        if slack < max(below, above):
            price, later = _squeezes(min(below, slack), middle, min(above, slack), cheap)
            options.append((_price(coarse, cheap) + price, (dropped, *later)))
    return min(options)


def _exact(table: np.ndarray, cheap: int) -> list[Step] | None:
    below, middle, above = _reach(table)
    price, squeezes = _squeezes(below, middle, above, cheap)
    if price == math.inf:
        return None
    left, right, low, high = below, below + middle, 0, len(table) - 1
    steps = []
    for dropped in squeezes:
        # Noise stays under half a box, so a box is read only for x less than one box away.
        box = 2**dropped
        centres = np.arange(low, high + box, box)
        least, most = np.maximum(centres - box + 1, low), np.minimum(centres + box - 1, high)
        moves = np.maximum(least - right, 0) + np.minimum(most - left, 0)
        steps.append(_folded(moves, low, dropped))
        low, high = max(low, left - 2 * box + 2), min(high, right + 2 * box - 2)
    return [*steps, _folded(table[low : high + 1], low)]


def _rounded(table: np.ndarray, policy: Policy) -> list[Step] | None:
    """Drops as few low bits as will fit the table into `policy.rounding_bits`."""
    edges, needed = _edges(table), _bits(*_reach(table))
    if policy.rounding_bits is None or needed <= policy.rounding_bits:
        return None
    for dropped in range(needed - policy.rounding_bits, len(table).bit_length() + 1):
        box = 2**dropped
        # Of all the places where boxes can begin, take the one that moves the thresholds least.
        phases = np.unique(edges % box)[:256]
        moved = np.abs((edges - phases[:, None] + box // 2) % box - box // 2).sum(axis=1)
        start = -int(-phases[moved.argmin()] % box)
        first, last = 0, (len(table) - 1 - start) // box
        if policy.approximate:  # the low bits stay in as noise, so the next box may be read
            middle = start + (box - 1) / 2
            first, last = math.floor(-middle / box), math.ceil((len(table) - 1 - middle) / box)
        centres = start + box * np.arange(first, last + 1) + box // 2
        coarse = table[np.clip(centres, 0, len(table) - 1)]
        if _bits(*_reach(coarse)) > policy.rounding_bits:
            continue
        if policy.approximate:
            return [_folded(coarse, middle + first * box, dropped)]
        return [*_truncation(start, dropped, policy.cheap_bits), _folded(coarse, start, dropped)]
    return None


def _truncation(start: int, dropped: int, cheap: int) -> list[Step]:
    """Steps that take the low bits off x - start. Two look-ups clear five bits: the first finds
    the highest of them, which empties half the circle, and the second can then read the rest."""
    steps = []
    for done in range(0, dropped, cheap + 1):
        count = min(cheap + 1, dropped - done)
        half = 2 ** (count - 1)
        top = np.repeat([0, half << done], max(half, 2))
        steps.append(Step(-start + (2**done / 4 if count == 1 else 0), done + count, top))
        if count > 1:
            steps.append(_folded(np.arange(half) << done, start, done))
    return steps
