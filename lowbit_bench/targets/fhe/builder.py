"""Collects look-ups into rounds. Everything between look-ups is kept as sums of wires."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lowbit_bench.errors import Infeasible
from lowbit_bench.targets.fhe.circuit import Lookups, Readings
from lowbit_bench.targets.fhe.tables import Plan, Step

MAX_WIRES = 2**18  # about an hour of look-ups on one core


@dataclass(frozen=True)
class Sums:
    """A vector of encrypted integers: weights . wires + constants."""

    weights: sparse.csr_array  # (values, MAX_WIRES)
    constants: np.ndarray

    @classmethod
    def of(cls, wires: np.ndarray) -> "Sums":
        """Each value is one wire, or zero where its wire is -1."""
        (rows,) = np.nonzero(wires >= 0)
        entries = (np.ones(len(rows), np.int64), (rows, wires[rows]))
        return cls(sparse.csr_array(entries, (len(wires), MAX_WIRES)), np.zeros_like(wires))

    @classmethod
    def joined(cls, parts: Sequence["Sums"]) -> "Sums":
        weights = sparse.vstack([part.weights for part in parts], format="csr")
        return cls(weights, np.concatenate([part.constants for part in parts]))

    def __len__(self) -> int:
        return len(self.constants)

    def __getitem__(self, rows: np.ndarray) -> "Sums":
        return Sums(self.weights[rows], self.constants[rows])

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.weights + other.weights, self.constants + other.constants)

    def __sub__(self, other: "Sums") -> "Sums":
        return Sums(self.weights - other.weights, self.constants - other.constants)

    def mixed(self, matrix: sparse.csr_array, shift: np.ndarray | int = 0) -> "Sums":
        return Sums(matrix @ self.weights, matrix @ self.constants + shift)

    def scaled(self, factor: np.ndarray | int, shift: np.ndarray | int = 0) -> "Sums":
        diagonal = np.broadcast_to(factor, len(self))
        return self.mixed(sparse.diags_array(diagonal, format="csr", dtype=np.int64), shift)


@dataclass(frozen=True)
class Indices:
    """Values as low + step * index, where each index is as narrow as its range allows."""

    index: Sums
    low: np.ndarray
    step: np.ndarray
    count: np.ndarray

    @classmethod
    def of(cls, values: Sums, low: np.ndarray, high: np.ndarray) -> "Indices":
        weights, terms = values.weights.copy(), np.diff(values.weights.indptr)
        step = np.ones(len(values), np.int64)
        step[terms > 0] = np.abs(np.gcd.reduceat(weights.data, weights.indptr[:-1][terms > 0]))
        weights.data //= step.repeat(terms)
        low, high = (np.where(terms, end, values.constants).astype(np.int64) for end in (low, high))
        low += (values.constants - low) % step
        index = Sums(weights, (values.constants - low) // step)
        return cls(index, low, step, (high - low) // step + 1)


class Builder:
    def __init__(self, inputs: int) -> None:
        self.inputs = self.wires = inputs
        self.rounds: list[tuple[str, sparse.csr_array, np.ndarray, list[Step]]] = []
        self.require_room(0)

    def require_room(self, lookups: int) -> None:
        if self.wires + lookups > MAX_WIRES:
            raise Infeasible(f"it takes the circuit past {MAX_WIRES:,} inputs and look-ups")

    def look_up(self, layer: str, index: Sums, plans: list[Plan]) -> Sums:
        """Each plan's table at its index. Chains end together, so that rounds are large."""
        self.require_room(sum(len(plan.steps) for plan in plans))
        lengths = np.array([len(plan.steps) for plan in plans])
        results = Sums.of(np.full(len(plans), -1))
        for left in range(lengths.max(), 0, -1):
            index -= results
            (rows,) = np.nonzero(lengths >= left)
            wires = np.full(len(plans), -1)
            wires[rows] = self.wires + np.arange(len(rows))
            steps = [plans[row].steps[-left] for row in rows]
            self.rounds.append((layer, index.weights[rows], index.constants[rows], steps))
            self.wires += len(rows)
            results = Sums.of(wires)
        gains, firsts = np.array([(plan.gain, plan.first) for plan in plans]).T
        return (results + index.scaled(lengths == 0)).scaled(gains, firsts)

    def finish(self, outputs: Indices, cheap_bits: int) -> tuple[list[Lookups], Readings]:
        """Drops the look-ups that no output needs, and splits each round by width."""
        live = self._live(outputs.index)
        widths = [np.array([step.bits for step in steps]) for *_, steps in self.rounds]
        used = np.concatenate([np.zeros(self.inputs, int), *widths])[live[: self.wires]]
        shared = used[used <= cheap_bits].max()  # each width costs another set of keys

        order, groups, start = [np.arange(self.inputs)], [], self.inputs
        for (layer, weights, constants, steps), bits in zip(self.rounds, widths, strict=True):
            bits = np.where(live[start : start + len(steps)], np.maximum(bits, shared), 0)
            for width in np.unique(bits[bits > 0]):
                (rows,) = np.nonzero(bits == width)
                chosen = [steps[row].widened(int(width)) for row in rows]
                groups.append((layer, weights[rows], constants[rows], chosen))
                order.append(start + rows)
            start += len(steps)

        kept, rounds = np.concatenate(order), []
        for layer, weights, constants, steps in groups:
            offsets = constants + np.array([step.offset for step in steps], float)
            readings = Readings(weights[:, kept], offsets, np.array([s.precision for s in steps]))
            rounds.append(Lookups(layer, readings, np.stack([step.table for step in steps])))
        precisions = np.full(len(outputs.count), max(2, int(outputs.count.max() - 1).bit_length()))
        return rounds, Readings(outputs.index.weights[:, kept], outputs.index.constants, precisions)

    def _live(self, outputs: Sums) -> np.ndarray:
        live, end = np.zeros(MAX_WIRES, bool), self.wires
        live[: self.inputs] = live[outputs.weights.indices] = True
        for _, weights, _, steps in reversed(self.rounds):
            live[weights[np.flatnonzero(live[end - len(steps) : end])].indices] = True
            end -= len(steps)
        return live
