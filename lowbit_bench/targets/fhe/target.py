"""The target: it simulates and estimates every candidate, and runs the front encrypted."""

import logging
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from lowbit_bench.data.dataset import Split
from lowbit_bench.errors import Infeasible, LowbitError, TargetUnavailable, Unsupported
from lowbit_bench.graph import Graph, pack, ranges, reference
from lowbit_bench.graph.onnx_model import Artifact
from lowbit_bench.records import Scalar, Timing
from lowbit_bench.targets.base import Target
from lowbit_bench.targets.fhe import client, planner
from lowbit_bench.targets.fhe.circuit import Circuit, simulate
from lowbit_bench.targets.fhe.device import Device
from lowbit_bench.targets.fhe.runs import Compiled, compile_circuit
from lowbit_bench.targets.fhe.tables import DEFAULT_P_ERROR, MAX_BITS, Policy
from lowbit_bench.targets.ssh.address import Address

log = logging.getLogger(__name__)
_devices: dict[tuple[str | None, int], Device] = {}  # shared, as each trial may have its own FHE


@dataclass(eq=False)
class FHE(Target):
    """Runs a graph on encrypted inputs. docs/fhe.md describes the options."""

    host: str | None = None  # ssh://user@host:port of the server; default: this machine
    _: KW_ONLY
    rounding_bits: int | None = None
    approximate: bool = False
    p_error: float = DEFAULT_P_ERROR  # of one look-up
    sampled_ranges: int | None = None  # from this many validation samples; default: proven
    cores: int | None = None
    encrypted_samples: int = 5
    max_latency_s: float = 60.0
    max_memory_bytes: float = 8e9

    on_workers = False
    times_baseline = False
    noise = 0.0  # encrypted runs are dear, so only the front itself gets them

    def __post_init__(self) -> None:
        for name, most in (("rounding_bits", MAX_BITS), ("sampled_ranges", 1e9), ("cores", 1e9)):
            if getattr(self, name) is not None:
                self._require(name, Integral, 1, most)
        self._require("encrypted_samples", Integral, 1, 1e9)
        self._require("p_error", Real, 2.0**-128, 0.5)
        self._require("max_latency_s", Real, 1e-6, 1e6)
        self._require("max_memory_bytes", Real, 1, 1e15)
        if self.approximate and self.rounding_bits is None:
            raise LowbitError("FHE: approximate rounding needs rounding_bits.")
        self.name = f"fhe+ssh://{Address.parse(self.host)}" if self.host else "fhe"
        self._samples: np.ndarray | None = None

    def _require(self, name: str, kind: Any, least: float, most: float) -> None:
        value, whole = getattr(self, name), kind is Integral
        if not (isinstance(value, kind) and least <= value <= most):
            wanted = f"a {'whole ' * whole}number from {least:.3g} to {most:.3g}"
            raise LowbitError(f"FHE: {name} must be {wanted}; got {value!r}.")
        setattr(self, name, int(value) if whole else float(value))

    @property
    def device(self) -> Device:
        key = (self.host, self.cores or 0)
        if key not in _devices:
            _devices[key] = Device(*key)
        return _devices[key]

    def options(self) -> dict[str, Any]:
        changes_no_figure = ("host", "encrypted_samples", "max_latency_s", "max_memory_bytes")
        return {k: v for k, v in super().options().items() if k not in changes_no_figure}

    def prepare(self) -> str:
        _ = self.device.prices  # measured now, before anything trains
        return f"{self.device.runtime} on {self.device.name}"

    def close(self) -> None:
        while _devices:
            _devices.popitem()[1].close()

    def show(self, x: np.ndarray) -> None:
        if self.sampled_ranges:
            self._samples = _spread(x, self.sampled_ranges)

    def circuit(self, artifact: Artifact) -> Circuit:
        graph = _graph(artifact)
        if not self.sampled_ranges:
            bounds = ranges.proven(graph)
        elif self._samples is None:
            raise LowbitError("FHE: sampled ranges need samples. Call `show(x)` first.")
        else:
            bounds = ranges.sampled(graph, self._samples)
        return planner.plan(
            graph, bounds, Policy(self.p_error, self.rounding_bits, self.approximate)
        )

    def scores(self, artifact: Artifact, x: np.ndarray) -> np.ndarray:
        """Simulated, with the circuit's rounding, wrap-around and noise."""
        graph, circuit = _graph(artifact), self.circuit(artifact)
        inputs = client.run(circuit.encoding, graph.check_inputs(x))
        outputs = simulate(circuit, inputs, self.p_error)
        return client.run(circuit.decoding, outputs).reshape(-1, *graph.output_shape)

    def score_columns(self, artifact: Artifact, split: Split) -> dict[str, Scalar]:
        predicted = reference.run(_graph(artifact), split.x).argmax(1)
        return {"clear_accuracy": float(np.mean(predicted == split.y))}

    def time(self, artifact: Artifact, x: np.ndarray) -> list[Timing]:
        """An estimate."""
        circuit, compiled, estimate = self._compile(artifact)
        return [self._timing(artifact, circuit, compiled, [estimate], estimated=True)]

    def least_costs(self, untrained: Artifact, x: np.ndarray) -> dict[str, float]:
        """Training can silence neurons, and take a bit or two off a look-up."""
        circuit = self.circuit(untrained)
        estimate = self.device.estimate(compile_circuit(self.device.client, circuit, self.p_error))
        size = len(pack(_graph(untrained)))
        return {"latency_s": estimate / 8, "lookups": circuit.lookups / 4, "size_bytes": 0.9 * size}

    def time_quietly(self, artifacts: list[Artifact], x: np.ndarray) -> list[list[Timing]]:
        timings: list[list[Timing]] = []
        for artifact in artifacts:
            try:
                timings.append([self.run(artifact, _spread(x, self.encrypted_samples))[1]])
            except TargetUnavailable:
                raise
            except LowbitError as error:
                log.warning("A model keeps its estimated time. %s", error)
                timings.append([])
        return timings

    def run(self, artifact: Artifact, x: np.ndarray) -> tuple[np.ndarray, Timing]:
        """Really encrypts, evaluates and decrypts each raw sample. Returns scores and times."""
        graph, (circuit, compiled, estimate) = _graph(artifact), self._compile(artifact)
        inputs = client.run(circuit.encoding, graph.check_inputs(x))
        run = self.device.run(compiled, inputs, timeout_s=120 + 20 * estimate)
        scores = client.run(circuit.decoding, run.outputs).reshape(-1, *graph.output_shape)
        agrees = scores.argmax(1) == reference.run(graph, x).argmax(1)
        timing = self._timing(graph, circuit, compiled, run.samples_s, estimated=False)
        timing.columns.update(run.columns, estimated_latency_s=estimate)
        timing.columns.update(encrypted_agreement=float(agrees.mean()), encrypted_samples=len(x))
        return scores, timing

    def _compile(self, artifact: Artifact) -> tuple[Circuit, Compiled, float]:
        circuit = self.circuit(artifact)
        compiled = compile_circuit(self.device.client, circuit, self.p_error)
        estimate = self.device.estimate(compiled)
        for name, need in (
            ("max_memory_bytes", compiled.memory_bytes),
            ("max_latency_s", estimate),
        ):
            if need > (cap := getattr(self, name)):
                raise Infeasible(
                    f"The circuit would pass {name}={cap:.3g}, at an estimated {need:.3g}. "
                    f"{_dearest(circuit)}"
                )
        return circuit, compiled, estimate

    def _timing(
        self,
        artifact: Artifact,
        circuit: Circuit,
        compiled: Compiled,
        samples_s: list[float],
        estimated: bool,
    ) -> Timing:
        columns: dict[str, Scalar] = {
            "lookups": circuit.lookups,
            "lookup_bits": circuit.lookup_bits,
            "accumulator_bits": circuit.accumulator_bits,
            "ranges": "sampled" if self.sampled_ranges else "proven",
            "rounding": ("approximate" if self.approximate else "exact")
            if self.rounding_bits
            else "none",
            "p_error": compiled.feedback["pError"],
            "global_p_error": compiled.feedback["globalPError"],
            "key_bytes": compiled.key_bytes,
            "input_bytes": compiled.statistics["totalInputsSize"],
            "output_bytes": compiled.statistics["totalOutputsSize"],
            "compile_s": compiled.feedback["seconds"],
            "cores": self.device.facts["cores"],
        }
        return Timing(
            self.device.name,
            self.device.runtime,
            len(pack(_graph(artifact))),
            samples_s,
            estimated=estimated,
            columns=columns,
            details={"hardware": self.device.facts, "security_bits": 128, "keys": compiled.keyset},
        )


def _graph(artifact: Artifact) -> Graph:
    if not isinstance(artifact, Graph):
        raise Unsupported("This model has no integer graph, so it cannot run encrypted.")
    return artifact


def _spread(x: np.ndarray, count: int) -> np.ndarray:
    """Samples from all over `x`, which may be sorted by class."""
    return x[:: max(1, len(x) // count)][:count]


def _dearest(circuit: Circuit) -> str:
    if not circuit.rounds:
        return f"It has {circuit.inputs:,} inputs."
    dearest = max(circuit.rounds, key=lambda lookups: lookups.tables.size)
    return f"Layer {dearest.layer} has {len(dearest.tables):,} look-ups of {dearest.bits} bits."
