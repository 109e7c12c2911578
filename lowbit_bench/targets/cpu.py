"""The `cpu` target: generated C on this machine."""

import platform

import numpy as np

from lowbit_bench.codegen import Isa, toolchain
from lowbit_bench.codegen.isa import choose
from lowbit_bench.codegen.runner import Runner
from lowbit_bench.errors import LowbitError
from lowbit_bench.graph.onnx_model import Artifact
from lowbit_bench.records import Timing
from lowbit_bench.targets import host
from lowbit_bench.targets.native import NativeTarget, run_here


class CPU(NativeTarget):
    """`kernels` names an instruction set, such as "avx2"; by default the fastest is taken."""

    def __init__(self, kernels: str | None = None) -> None:
        self.kernels = kernels
        self.name = f"cpu:{kernels}" if kernels else "cpu"

    @property
    def isa(self) -> Isa:
        if platform.system() != "Linux":
            raise LowbitError("The cpu target needs Linux. Use onnxruntime or an ssh:// board.")
        return choose(platform.machine(), host.cpu_features(host.cpuinfo()), self.kernels)

    def prepare(self) -> str:
        return f"{host.device_name()}, {self.isa.name} kernels, built by {toolchain.compiler()}"

    def run(self, runner: Runner, request: bytes, x: np.ndarray) -> bytes:
        return run_here([runner.build()], request, x)

    def time(self, artifact: Artifact, x: np.ndarray) -> list[Timing]:
        runner, request, inputs = self.timing_call(artifact, x)
        with host.timing_slot():
            answer = self.run(runner, request, inputs)
        return [self.timing(runner, answer, host.device_name(), host.describe())]
