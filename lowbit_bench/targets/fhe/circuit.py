"""An encrypted circuit: rounds of look-ups on integer sums, and its simulation."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from lowbit_bench.targets.fhe.client import Steps

_VALUES_PER_CHUNK = 2**21


@dataclass(frozen=True)
class Readings:
    """Row i is weights[i] . wires + offsets[i], modulo 2^precisions[i].

    A wire is one ciphertext: the circuit's inputs come first, then each look-up's result in turn.
    """

    weights: sparse.csr_array
    offsets: np.ndarray
    precisions: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets)


@dataclass(frozen=True)
class Lookups:
    """Look-ups of one width that can run side by side."""

    layer: str
    readings: Readings
    tables: np.ndarray  # (look-ups, boxes round the whole circle)

    @property
    def bits(self) -> int:
        return self.tables.shape[1].bit_length() - 2


@dataclass(frozen=True)
class Circuit:
    encoding: Steps  # the client's, from a raw sample to the inputs
    inputs: int
    input_bits: int
    rounds: list[Lookups]
    outputs: Readings
    output_layer: str
    decoding: Steps  # the client's, from the decrypted outputs to class scores
    accumulator_bits: int  # the widest sum, before it is folded, squeezed or rounded

    @property
    def lookups(self) -> int:
        return sum(len(lookups.readings) for lookups in self.rounds)

    @property
    def lookup_bits(self) -> int:
        return max((lookups.bits for lookups in self.rounds), default=0)


def simulate(circuit: Circuit, inputs: np.ndarray, p_error: float) -> np.ndarray:
    """The decrypted outputs for a batch of encoded inputs, with wrap-around and with as much
    Gaussian noise as makes a reading miss its box with probability `p_error`."""
    rng, deviation = np.random.default_rng(0), -0.5 / special.ndtri(p_error / 2)

    def read(readings: Readings, wires: np.ndarray, boxes: np.ndarray | int) -> np.ndarray:
        sums = (readings.weights @ wires).T + readings.offsets
        positions = sums * (boxes / 2.0**readings.precisions)
        noise = rng.normal(0, deviation, positions.shape)
        return np.rint(positions + noise).astype(np.int64) % boxes

    outputs, count = [], circuit.inputs + circuit.lookups
    step = max(1, _VALUES_PER_CHUNK // count)
    for start in range(0, len(inputs), step):
        batch = inputs[start : start + step]
        wires, done = np.zeros((count, len(batch))), circuit.inputs
        wires[:done] = batch.T
        for lookups in circuit.rounds:
            size, boxes = lookups.tables.shape
            found = read(lookups.readings, wires, boxes)
            wires[done : done + size] = lookups.tables[np.arange(size), found].T
            done += size
        outputs.append(read(circuit.outputs, wires, 2**circuit.outputs.precisions))
    return np.concatenate(outputs)
