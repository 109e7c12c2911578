"""The `ssh://` target: generated C on a board, or on a pool of identical boards."""

import re
import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lowbit_bench.codegen import Isa
from lowbit_bench.codegen.isa import choose
from lowbit_bench.codegen.runner import Runner
from lowbit_bench.errors import LowbitError
from lowbit_bench.graph.onnx_model import Artifact
from lowbit_bench.records import Timing
from lowbit_bench.targets.native import NativeTarget
from lowbit_bench.targets.ssh.address import Address
from lowbit_bench.targets.ssh.board import Board
from lowbit_bench.targets.ssh.hardware import conditions
from lowbit_bench.targets.ssh.pool import Pool

_ATTEMPTS = 3  # at an undisturbed timing
_GOVERNOR_S = 0.3  # of warm-up, for a governor to leave its idle frequency
_pools: dict[str, Pool] = {}  # by name; kept apart, as a target holds only options
_pools_lock = threading.Lock()


class SSH(NativeTarget):
    """`url` is ssh://user@host:port or ssh://alias. A list, or ssh://a,ssh://b, is a pool.

    `kernels` names an instruction set, such as "neon"; by default the fastest is taken.
    """

    on_workers = False

    def __init__(self, url: str | Sequence[str], kernels: str | None = None) -> None:
        urls = re.split(",(?=ssh://)", url) if isinstance(url, str) else url
        self.addresses = [f"ssh://{Address.parse(text)}" for text in urls]
        if not self.addresses or len(set(self.addresses)) < len(self.addresses):
            raise LowbitError(f"A pool names each of its boards once; got {self.addresses}.")
        self.url = self.name = ",".join(self.addresses)
        self.kernels = kernels
        self.concurrency = len(self.addresses)

    @property
    def isa(self) -> Isa:
        hardware = self._pool.hardware
        return choose(hardware.arch, hardware.features, self.kernels)

    def prepare(self) -> str:
        missing = self._pool.open()
        line = f"{self._pool.hardware.device}, {self.isa.name} kernels"
        return f"{line}; out of reach for now: {', '.join(missing)}" if missing else line

    def run(self, runner: Runner, request: bytes, x: np.ndarray) -> bytes:
        runner.build()  # before a board is taken
        return self._pool.use(lambda board: board.score(runner, request, x))

    def time(self, artifact: Artifact, x: np.ndarray) -> list[Timing]:
        call = self.timing_call(artifact, x)
        return [self._pool.use(lambda board: self._time_on(board, *call))]

    def close(self) -> None:
        with _pools_lock:
            pool = _pools.pop(self.name, None)
        if pool:
            pool.close()

    @property
    def _pool(self) -> Pool:
        with _pools_lock:
            if self.name not in _pools:
                _pools[self.name] = Pool(self.addresses)
            return _pools[self.name]

    def _time_on(self, board: Board, runner: Runner, request: bytes, x: np.ndarray) -> Timing:
        hardware = board.hardware
        if hardware.scales_frequency:
            request = runner.timing_request(warm_up_s=_GOVERNOR_S)
        for _ in range(1 if hardware.emulated else _ATTEMPTS):
            run = board.run(runner, request, x)
            state = conditions(hardware.arch, run.before, run.after, runner.read_timing(run.answer))
            if not state["disturbances"]:
                break
        details = {
            "board": board.name,
            "cpu": hardware.device,
            "memory_bytes": hardware.memory_bytes,
            "platform": hardware.system,
            **state,
        }
        timing = self.timing(runner, run.answer, hardware.device, details, hardware.emulated)
        return replace(timing, columns={**timing.columns, "disturbed": bool(state["disturbances"])})
