"""What the targets that run generated C share. They differ only in where the runner starts."""

import subprocess
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from weakref import finalize

import numpy as np

from lowbit_bench.codegen import Isa, Program, generate, toolchain
from lowbit_bench.codegen.runner import Runner
from lowbit_bench.errors import LowbitError, Unsupported
from lowbit_bench.graph import Graph
from lowbit_bench.graph.onnx_model import Artifact
from lowbit_bench.records import Timing
from lowbit_bench.targets.base import Target

_CHUNK_BYTES = 2**26  # of inputs in one run, so that a split on disk is never all in memory
_programs: dict[int, dict[str, Program]] = {}  # by the graph's identity, for as long as it lives


class NativeTarget(Target):
    @property
    @abstractmethod
    def isa(self) -> Isa:
        """Whose kernels run here."""

    @abstractmethod
    def run(self, runner: Runner, request: bytes, x: np.ndarray) -> bytes:
        """The runner's output for a request and raw samples."""

    def program(self, artifact: Artifact) -> Program:
        if not isinstance(artifact, Graph):
            raise Unsupported(f"{self.name} runs only models that lower to the integer graph.")
        if id(artifact) not in _programs:
            finalize(artifact, _programs.pop, id(artifact), None)
        known, isa = _programs.setdefault(id(artifact), {}), self.isa
        if (key := f"{isa.arch} {isa.name}") not in known:
            known[key] = generate(artifact, isa)
        return known[key]

    def scores(self, artifact: Artifact, x: np.ndarray) -> np.ndarray:
        runner = Runner(self.program(artifact))
        request = runner.scores_request()
        parts = [
            runner.read_scores(self.run(runner, request, chunk), len(chunk))
            for chunk in _chunks(artifact, np.asarray(x), runner.program.input_bytes)
        ]
        return np.concatenate(parts)

    def shape_key(self, artifact: Artifact) -> str:
        return self.program(artifact).key

    def timing_call(self, artifact: Artifact, x: np.ndarray) -> tuple[Runner, bytes, np.ndarray]:
        """The arguments of `run` for a timing, with the runner already built."""
        runner = Runner(self.program(artifact))
        runner.build()
        spread = np.linspace(0, len(x) - 1, runner.held).astype(int)
        (inputs,) = _chunks(artifact, x[spread], 1)
        return runner, runner.timing_request(), inputs

    def timing(
        self,
        runner: Runner,
        answer: bytes,
        device: str,
        hardware: dict[str, Any],
        emulated: bool = False,
    ) -> Timing:
        program, isa = runner.program, runner.program.isa
        build = {"arch": isa.arch, "compiler": toolchain.compiler(), "flags": toolchain.flags(isa)}
        return Timing(
            device=device,
            runtime=f"c-{isa.name}",
            size_bytes=len(program.constants),
            samples_s=runner.read_timing(answer),
            emulated=emulated,
            columns={"ram_bytes": program.workspace_bytes},
            details={**hardware, **build, "isa": isa.name},
        )


def run_here(command: Sequence[str | Path], request: bytes, x: np.ndarray) -> bytes:
    done = subprocess.run(command, input=request + x.tobytes(), capture_output=True, check=False)
    if done.returncode:
        problem = done.stderr.decode(errors="replace").strip()
        raise LowbitError(f"The runner ended with status {done.returncode}. {problem}".strip())
    return done.stdout


def _chunks(graph: Artifact, x: np.ndarray, sample_bytes: int) -> Iterator[np.ndarray]:
    assert isinstance(graph, Graph)
    step = max(1, _CHUNK_BYTES // sample_bytes)
    if x.ndim < 2 or len(x) <= step:
        yield graph.check_inputs(x)
    else:
        yield from (graph.check_inputs(x[i : i + step]) for i in range(0, len(x), step))
