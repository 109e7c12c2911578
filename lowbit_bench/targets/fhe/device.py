"""The machine that evaluates circuits, with the client process that stays on this one."""

from functools import cached_property
from typing import Any

import numpy as np

from lowbit_bench.targets import host
from lowbit_bench.targets.fhe import latency
from lowbit_bench.targets.fhe.child import Child, local_python, remote_python
from lowbit_bench.targets.fhe.circuit import Circuit
from lowbit_bench.targets.fhe.runs import PATIENCE_S, Compiled, Run, compile_circuit, run_encrypted
from lowbit_bench.targets.fhe.tables import DEFAULT_P_ERROR
from lowbit_bench.targets.ssh.connection import Connection


class Device:
    def __init__(self, url: str | None, cores: int) -> None:
        self.connection = Connection(url) if url else None
        self.cores = cores  # 0: all
        self.client = Child(local_python(), cores)

    @cached_property
    def facts(self) -> dict[str, Any]:
        if self.connection:
            with self._server() as server:
                facts, _ = server.ask("describe", PATIENCE_S)
        else:
            facts, _ = self.client.ask("describe", PATIENCE_S)
        cpu = host.cpu_name(host.parse_cpuinfo(facts["cpuinfo"]))
        return {"cpu": cpu, **{key: facts[key] for key in ("cores", "platform", "concrete")}}

    @property
    def name(self) -> str:
        cores = self.facts["cores"]
        return f"{self.facts['cpu']}, {cores} core{'s' * (cores > 1)}"

    @property
    def runtime(self) -> str:
        return f"concrete-{self.facts['concrete']}"

    @cached_property
    def prices(self) -> np.ndarray:
        with self._server() as server:

            def measure(circuit: Circuit) -> tuple[Compiled, float]:
                compiled = compile_circuit(self.client, circuit, DEFAULT_P_ERROR)
                inputs = np.zeros((4, circuit.inputs), np.int64)
                run = run_encrypted(self.client, server, compiled, inputs, PATIENCE_S)
                return compiled, min(run.samples_s)

            return latency.prices(f"{self.name}, {self.runtime}", self.facts["cores"], measure)

    def estimate(self, compiled: Compiled) -> float:
        return float(latency.work(compiled, self.facts["cores"]) @ self.prices)

    def run(self, compiled: Compiled, inputs: np.ndarray, timeout_s: float) -> Run:
        """On a fresh server process, so that its peak memory is this circuit's."""
        with self._server() as server:
            return run_encrypted(self.client, server, compiled, inputs, timeout_s)

    def close(self) -> None:
        self.client.close()
        if self.connection:
            self.connection.close()

    @cached_property
    def _python(self) -> str:
        return remote_python(self.connection) if self.connection else local_python()

    def _server(self) -> Child:
        return Child(self._python, self.cores, self.connection)
