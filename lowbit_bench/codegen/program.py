"""A whole model as C source and, apart from it, its constant data."""

import math
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

from lowbit_bench.codegen.isa import Isa
from lowbit_bench.codegen.memory import VECTOR_BYTES, Tensor, allocate
from lowbit_bench.codegen.schedule import Schedule
from lowbit_bench.codegen.steps import Step
from lowbit_bench.codegen.templates import indented, render
from lowbit_bench.errors import Unsupported
from lowbit_bench.graph import Graph

_MAX_BYTES = 2**30  # of constants or workspace; offsets in C are ints
_ALIGNED_FROM = 1024  # smaller constants are not worth padding to a cache line


@dataclass(frozen=True)
class Program:
    """`source` defines `classify(constants, input, workspace, classes, scores)`."""

    isa: Isa
    source: str
    constants: bytes
    workspace_bytes: int
    input_bytes: int
    output_shape: tuple[int, ...]  # (classes,) or (classes, height, width)

    @property
    def classes(self) -> int:
        return self.output_shape[0]

    @property
    def pixels(self) -> int:
        return math.prod(self.output_shape[1:])

    @cached_property
    def key(self) -> str:
        """Equal for models that run the same code, whatever their weights."""
        return sha256(
            f"{self.isa.arch} {self.isa.flags} {len(self.constants)} {self.source}".encode()
        ).hexdigest()[:32]


def generate(graph: Graph, isa: Isa) -> Program:
    schedule = Schedule(graph, isa)
    uses = [
        [tensor.buffer for tensor in (*step.inputs.values(), step.output) if not tensor.is_input]
        + ([step.scratch] if step.scratch else [])
        for step in schedule.steps
    ]
    workspace_bytes = allocate([*uses, [schedule.scores.buffer]])

    constants = bytearray()
    functions: dict[tuple[str, str], str] = {}  # layers of one shape share their code
    calls = []
    for step in schedule.steps:
        if len(step.constants.data) >= _ALIGNED_FROM:
            constants += bytes(-len(constants) % VECTOR_BYTES)
        arguments = _arguments(step, len(constants))
        constants += step.constants.data
        function = (", ".join(arguments), indented(step.body))
        name = functions.setdefault(function, f"{step.kind}_{len(functions)}")
        calls.append(f"{name}({', '.join(arguments.values())});")
    constants += bytes(4 * isa.lanes)  # the last vector load may pass the last channel
    if max(len(constants), workspace_bytes) > _MAX_BYTES:
        raise Unsupported("The model needs more than 1 GiB of weights or activations.")

    scores = schedule.scores
    fields = {"functions": functions, "calls": calls, "scores": _pointer(scores)}
    source = render(
        "classify.c.j2", isa=isa, classes=scores.channels, pixels=scores.pixels, **fields
    )
    input_bytes = graph.types[0].size * graph.input_dtype.itemsize
    return Program(isa, source, bytes(constants), workspace_bytes, input_bytes, graph.output_shape)


def _arguments(step: Step, constants_at: int) -> dict[str, str]:
    """The step's C parameters, and what is passed for each."""
    arguments = {}
    if step.constants.data:
        arguments["const uint8_t *restrict w"] = f"constants + {constants_at}"
    for name, tensor in step.inputs.items():
        arguments[f"const uint8_t *restrict {name}"] = _pointer(tensor)
    arguments["uint8_t *restrict y"] = _pointer(step.output)
    if step.scratch:
        arguments["uint8_t *restrict patches"] = f"workspace + {step.scratch.offset}"
    return arguments


def _pointer(tensor: Tensor) -> str:
    return "input" if tensor.is_input else f"workspace + {tensor.buffer.offset}"
