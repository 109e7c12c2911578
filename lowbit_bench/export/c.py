"""The C export: the code and constants that were measured, an example and test vectors."""

import re
from pathlib import Path

import numpy as np

from lowbit_bench.codegen import Isa, generate, toolchain
from lowbit_bench.codegen.templates import render
from lowbit_bench.errors import LowbitError
from lowbit_bench.graph import Graph, ops, reference

_FILES = ("model.c", "model.h", "main.c", "test_vectors.h", "Makefile")
_TEST_VECTORS = 8


def write(graph: Graph, folder: Path, x: np.ndarray, isa: Isa, prefix: str = "model") -> None:
    """Writes the export for one instruction set, with test vectors from the raw samples `x`."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", prefix):
        raise LowbitError(f"The prefix must be a C name such as 'digits', not {prefix!r}.")
    program = generate(graph, isa)
    per_pixel = len(graph.output_shape) > 1
    count = 2 if per_pixel else _TEST_VECTORS
    inputs = graph.check_inputs(x[:: max(1, len(x) // count)][:count])
    returns, classes = ("void", "int32_t *classes, ") if per_pixel else ("int", "")
    parameters = f"const {prefix}_input_t *input, {classes}float *scores, uint8_t *workspace"
    scores = reference.run(graph, inputs)
    fields = {
        "program": program,
        "prefix": prefix,
        "per_pixel": per_pixel,
        "signature": f"{returns} {prefix}_predict({parameters})",
        "PREFIX": prefix.upper(),
        "flags": " ".join(toolchain.flags(isa)),
        "constants": _numbers(np.frombuffer(program.constants, "<u4")),
        "shape": graph.input_shape,
        "input_type": "uint8_t" if graph.input_dtype == np.uint8 else "float",
        "input_size": graph.types[0].size,
        "names": [_string(name) for name in graph.classes or map(str, range(program.classes))],
        "inputs": [_numbers(sample) for sample in inputs],
        "scores": [_numbers(row) for row in scores],
        "classes": _numbers(scores.argmax(axis=1).reshape(len(scores), -1)[:, 0]),
        "tolerance": 1e-3 * float(np.abs(scores).max()) if _sums_floats(graph) else 0,
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name in _FILES:
        (folder / name).write_text(render(f"export/{name}.j2", **fields))


def _sums_floats(graph: Graph) -> bool:
    """Float sums depend on their order, which differs between back ends."""
    pairs = zip(graph.nodes, graph.types, strict=True)
    return any(isinstance(node, ops.Window) and not result.grid for node, result in pairs)


def _numbers(values: np.ndarray) -> str:
    """Floats are written in hexadecimal, which is exact."""
    words = list(map(float.hex if values.dtype.kind == "f" else str, values.ravel().tolist()))
    return ",\n".join(",".join(words[i : i + 16]) for i in range(0, len(words), 16))


def _string(text: str) -> str:
    """Anything but plain characters is escaped, so that a name can never end the literal."""
    escaped = re.sub(rb"[^\w .,+-]", lambda match: b"\\%03o" % match[0][0], text.encode())
    return f'"{escaped.decode()}"'
