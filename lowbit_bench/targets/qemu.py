"""The `qemu:` targets: the ARM builds under an emulator. Scores are exact; times mean nothing."""

import shutil

import numpy as np

from lowbit_bench.codegen import Isa
from lowbit_bench.codegen.isa import choose
from lowbit_bench.codegen.runner import Runner
from lowbit_bench.errors import LowbitError
from lowbit_bench.graph.onnx_model import Artifact
from lowbit_bench.records import Timing
from lowbit_bench.targets import host
from lowbit_bench.targets.native import NativeTarget, run_here

# The emulator, and the oldest core that each build must run on, so that a newer instruction fails.
_EMULATORS = {
    "aarch64": ("qemu-aarch64", "cortex-a53"),
    "armv7": ("qemu-arm", "cortex-a8"),
    "armv6": ("qemu-arm", "arm1176"),
}
_DOT_CORE = "cortex-a76"


class QEMU(NativeTarget):
    """`arch` is "aarch64", "armv7" or "armv6". By default the kernels are those that every NEON
    board of that kind can run; `kernels="neon-dot"` takes a Raspberry Pi 5's."""

    def __init__(self, arch: str, kernels: str | None = None) -> None:
        if arch not in _EMULATORS:
            raise LowbitError(f"The qemu target emulates {', '.join(_EMULATORS)}; not {arch!r}.")
        self.arch, self.kernels = arch, kernels
        self.name = f"qemu:{arch}"

    @property
    def isa(self) -> Isa:
        return choose(
            self.arch, None if self.kernels else frozenset({"asimd", "neon"}), self.kernels
        )

    @property
    def core(self) -> str:
        return _DOT_CORE if "asimddp" in self.isa.features else _EMULATORS[self.arch][1]

    def command(self) -> list[str]:
        """What comes before a program to run it."""
        name = _EMULATORS[self.arch][0]
        if not (emulator := shutil.which(name) or shutil.which(f"{name}-static")):
            raise LowbitError(f"{self.name} needs {name}. On Debian: apt install qemu-user")
        return [emulator, "-cpu", self.core]

    def prepare(self) -> str:
        return f"{self.core} emulated by {self.command()[0]}, {self.isa.name} kernels"

    def run(self, runner: Runner, request: bytes, x: np.ndarray) -> bytes:
        return run_here([*self.command(), runner.build()], request, x)

    def time(self, artifact: Artifact, x: np.ndarray) -> list[Timing]:
        runner, request, inputs = self.timing_call(artifact, x)
        answer = self.run(runner, request, inputs)
        return [
            self.timing(runner, answer, f"emulated {self.core}", host.describe(), emulated=True)
        ]
