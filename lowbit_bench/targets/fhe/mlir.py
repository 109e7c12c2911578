"""A circuit as the text that Concrete's compiler reads.

Concrete's Python tracer would size every sum from samples and keep half of each circle empty.
Here all sums share one wide type, and each wire is scaled for its most precise reader.
"""

import numpy as np
from scipy import sparse

from lowbit_bench.targets.fhe.circuit import Circuit, Lookups, Readings

_WIDTH = 40  # with Concrete's padding bit, a circle of 2^41
_DENSE_FROM = 1 / 32  # a gathered term copies a ciphertext, which costs about this many products

Value = tuple[str, str]  # name and type


def render(circuit: Circuit) -> str:
    return _Writer(circuit).text()


def noisiest_layer(circuit: Circuit) -> str:
    """The layer whose sums magnify the noise of earlier look-ups most, against their precision."""
    layers = [(lookups.layer, lookups.readings) for lookups in circuit.rounds]
    precisions = _wire_precisions(circuit)

    def noise(layer: tuple[str, Readings]) -> float:
        scaled = layer[1].weights * 2.0**precisions
        scaled = scaled.tocsr()[:, circuit.inputs :]
        return scaled.power(2).sum(axis=1).max()

    return max([*layers, (circuit.output_layer, circuit.outputs)], key=noise)[0]


def _wire_precisions(circuit: Circuit) -> np.ndarray:
    precisions = np.zeros(circuit.inputs + circuit.lookups, np.int64)
    for readings in [*(lookups.readings for lookups in circuit.rounds), circuit.outputs]:
        terms = readings.weights.tocoo()
        np.maximum.at(precisions, terms.col, readings.precisions[terms.row])
    inputs = precisions[: circuit.inputs]
    inputs[:] = max(inputs.max(), circuit.input_bits + 1)
    return precisions


def _encrypted(*shape: int, width: int = _WIDTH) -> str:
    return f"tensor<{'x'.join(map(str, shape))}x!FHE.eint<{width}>>"


def _on_circle(values: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """Values counted in steps of 2^-precision of the circle, as signed wide integers."""
    turns = values / 2.0**precisions
    return np.rint(((turns + 0.5) % 1 - 0.5) * 2 ** (_WIDTH + 1)).astype(np.int64)


class _Writer:
    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        self.lines: list[str] = []
        self.blocks: list[tuple[Value, slice]] = []  # tensors of wires
        self.precisions = _wire_precisions(circuit)

    def text(self) -> str:
        circuit = self.circuit
        argument = ("%x", _encrypted(circuit.inputs, width=self.precisions[0] - 1))
        wide = self.op("reinterpret_precision", [argument], _encrypted(circuit.inputs))
        self.blocks.append((wide, slice(0, circuit.inputs)))
        for lookups in circuit.rounds:
            self.look_up(lookups)
        # Decryption reads the padding bit too, so the outputs fill the whole circle.
        name, kind = self.read(circuit.outputs, circuit.outputs.precisions[0] - 1)
        head = f"func.func @main(%x: {argument[1]}) -> {kind} {{"
        return "\n".join([head, *self.lines, f"return {name} : {kind}", "}", ""])

    def look_up(self, lookups: Lookups) -> None:
        size, start = len(lookups.readings), self.blocks[-1][1].stop
        precisions = self.precisions[start : start + size]
        # The far half yields the near half negated, so tables are centred on their mirror line.
        near, far = np.split(lookups.tables, 2, axis=1)
        centres = (near[:, 0] + far[:, 0]) / 2
        centred = _on_circle(near - centres[:, None], precisions[:, None])
        tables, choices = np.unique(centred, axis=0, return_inverse=True)
        arguments = [
            self.read(lookups.readings, lookups.bits),
            self.constant(tables, "i64"),
            self.constant(choices.ravel(), "index"),
        ]
        found = self.op("apply_mapped_lookup_table", arguments, _encrypted(size))
        shifted = self.op("add_eint_int", [found, self.constant(_on_circle(centres, precisions))])
        self.blocks.append((shifted, slice(start, start + size)))

    def read(self, readings: Readings, width: int) -> Value:
        weights = readings.weights.tocoo(copy=True)
        weights.data <<= self.precisions[weights.col] - readings.precisions[weights.row]
        weights = weights.tocsr()
        parts = [(wires, weights[:, columns]) for wires, columns in self.blocks]
        total, *others = [self.product(*part) for part in [p for p in parts if p[1].nnz] or parts]
        for other in others:
            total = self.op("add_eint", [total, other])
        offsets = self.constant(_on_circle(readings.offsets, readings.precisions))
        total = self.op("add_eint_int", [total, offsets])
        return self.op("reinterpret_precision", [total], _encrypted(len(readings), width=width))

    def product(self, wires: Value, weights: sparse.csr_array) -> Value:
        (rows, columns), counts = weights.shape, np.diff(weights.indptr)
        terms = max(1, counts.max())
        if terms >= _DENSE_FROM * columns:
            matrix = self.constant(weights.toarray().T)
            return self.op("matmul_eint_int", [wires, matrix], _encrypted(rows))
        used = np.arange(terms) < counts[:, None]
        positions, factors = np.zeros((2, rows, terms), np.int64)
        positions[used], factors[used] = weights.indices, weights.data
        chosen = [wires, self.constant(positions[:, None], "index")]
        gathered = self.op("fancy_index", chosen, _encrypted(rows, 1, terms))
        products = [gathered, self.constant(factors[:, :, None])]
        name, kind = self.op("matmul_eint_int", products, _encrypted(rows, 1, 1))
        flat = _encrypted(rows)
        return self.line(f"tensor.collapse_shape {name} [[0, 1, 2]] : {kind} into {flat}", flat)

    def op(self, name: str, arguments: list[Value], kind: str | None = None) -> Value:
        names, kinds = (", ".join(column) for column in zip(*arguments, strict=True))
        kind = kind or arguments[0][1]
        return self.line(f'"FHELinalg.{name}"({names}) : ({kinds}) -> {kind}', kind)

    def constant(self, values: np.ndarray, element: str = f"i{_WIDTH + 1}") -> Value:
        kind = f"tensor<{'x'.join(map(str, values.shape))}x{element}>"
        return self.line(f"arith.constant dense<{values.tolist()}> : {kind}", kind)

    def line(self, text: str, kind: str) -> Value:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return name, kind
