"""The program that scores or times one model, and what is said to it."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lowbit_bench.codegen import toolchain
from lowbit_bench.codegen.program import Program
from lowbit_bench.codegen.templates import render
from lowbit_bench.errors import LowbitError

_HELD_BYTES = 2**17  # of inputs: varied, but not so many that they push weights out of the cache
_SAMPLES, _SAMPLE_NS, _LIMIT_NS = 30, 1_000_000, 1_000_000_000


@dataclass(frozen=True)
class Runner:
    """Its standard input is a request and then raw samples."""

    program: Program

    @property
    def held(self) -> int:
        """How many samples a timing cycles through."""
        return min(32, max(2, _HELD_BYTES // self.program.input_bytes))

    @property
    def source(self) -> str:
        return render("runner.c.j2", program=self.program, held=self.held)

    def build(self) -> Path:
        return toolchain.build(self.source, self.program.isa)

    def scores_request(self) -> bytes:
        return bytes(16) + self.program.constants

    def timing_request(self, warm_up_s: float = 0.02) -> bytes:
        limits = struct.pack("<4I", _SAMPLES, _SAMPLE_NS, round(warm_up_s * 1e9), _LIMIT_NS)
        return limits + self.program.constants

    def read_scores(self, answer: bytes, samples: int) -> np.ndarray:
        if len(answer) != 4 * samples * self.program.classes * self.program.pixels:
            raise LowbitError(
                f"The runner gave {len(answer)} bytes of scores for {samples} inputs."
            )
        return np.frombuffer(answer, "<f4").reshape(samples, *self.program.output_shape).copy()

    def read_timing(self, answer: bytes) -> list[float]:
        """Seconds for one call, in each sample."""
        if not answer or len(answer) % 16:
            raise LowbitError(f"The runner gave {len(answer)} bytes of timings.")
        return [ns / calls / 1e9 for calls, ns in struct.iter_unpack("<2q", answer)]
