"""Compiling a circuit, and running it encrypted between a client and a server process."""

import json
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

from lowbit_bench.errors import Infeasible
from lowbit_bench.targets.fhe import mlir
from lowbit_bench.targets.fhe.child import Child
from lowbit_bench.targets.fhe.circuit import Circuit

PATIENCE_S = 600  # for any request but an evaluation
KEY_CACHE_BYTES = 2**30


@dataclass(frozen=True)
class Compiled:
    text: bytes
    p_error: float  # as asked for; the feedback holds what was reached
    specs: bytes  # Concrete's description of keys, inputs and outputs
    feedback: dict[str, Any]

    @property
    def keyset(self) -> dict[str, Any]:
        return json.loads(self.specs)["keyset"]

    @property
    def key_bytes(self) -> int:
        """The evaluation keys as they travel, with a seed in place of their random part."""
        return self._key_bytes(expanded=False)

    @property
    def memory_bytes(self) -> int:
        """About what the server needs: Python, the keys in their several forms, ciphertexts."""
        return 2**29 + 3 * self._key_bytes(expanded=True) + self.ciphertext_bytes

    @property
    def ciphertext_bytes(self) -> int:
        """The inputs and all that is computed from them."""
        return self.statistics["totalInputsSize"] + sum(
            self.statistics["memoryUsagePerLoc"].values()
        )

    def _key_bytes(self, expanded: bool) -> int:
        # Concrete's own totals are up to three times too high for narrow look-ups.
        words = 0
        for p in (key["params"] for key in self.keyset["lweBootstrapKeys"]):
            rows = p["glweDimension"] + 1
            each = rows * p["polynomialSize"] * (rows if expanded else 1)
            words += p["inputLweDimension"] * p["levelCount"] * each
        for p in (key["params"] for key in self.keyset["lweKeyswitchKeys"]):
            each = p["outputLweDimension"] + 1 if expanded else 1
            words += p["inputLweDimension"] * p["levelCount"] * each
        return 8 * words

    @property
    def statistics(self) -> dict[str, Any]:
        return self.feedback["circuitFeedbacks"][0]


@dataclass(frozen=True)
class Run:
    outputs: np.ndarray  # decrypted, one row for each sample
    samples_s: list[float]  # the server's evaluations
    columns: dict[str, Any]


def compile_circuit(compiler: Child, circuit: Circuit, p_error: float) -> Compiled:
    text = mlir.render(circuit).encode()
    feedback, specs = compiler.ask("compile", PATIENCE_S, text, p_error=p_error)
    if not feedback["feasible"]:
        raise Infeasible(
            f"Layer {mlir.noisiest_layer(circuit)} cannot run encrypted: no keys keep its noise "
            f"low enough for an error probability of {p_error:.2g}. Use fewer bits or smaller sums."
        )
    return Compiled(text, p_error, specs, feedback)


def run_encrypted(
    client: Child, server: Child, compiled: Compiled, inputs: np.ndarray, timeout_s: float
) -> Run:
    """Only the circuit, the evaluation keys and ciphertexts pass to the server."""
    compiling, _ = server.ask("compile", PATIENCE_S, compiled.text, p_error=compiled.p_error)
    sizes = {"key_bytes": compiled.key_bytes, "cache_bytes": KEY_CACHE_BYTES}
    keygen, keys = client.ask("generate_keys", PATIENCE_S, compiled.specs, **sizes)
    server.ask("load_keys", PATIENCE_S, keys)
    key_bytes = len(keys)
    del keys
    rounds = []
    for values in [inputs[0], *inputs]:  # the first warms up, and expands the keys
        encrypting, question = client.ask("encrypt", PATIENCE_S, values=values.tolist())
        evaluating, answer = server.ask("evaluate", timeout_s, question)
        decrypting, _ = client.ask("decrypt", PATIENCE_S, answer)
        rounds.append((encrypting, evaluating, decrypting))
    encrypted, evaluated, decrypted = zip(*rounds[1:], strict=True)
    columns = {
        "compile_s": compiling["seconds"],
        "key_bytes": key_bytes,
        "keygen_s": keygen["seconds"],
        "keys_reused": keygen["reused"],
        "encrypt_s": median(reply["seconds"] for reply in encrypted),
        "decrypt_s": median(reply["seconds"] for reply in decrypted),
        "peak_memory_bytes": server.ask("describe", PATIENCE_S)[0]["peak_memory_bytes"],
    }
    outputs = np.array([reply["values"] for reply in decrypted])
    return Run(outputs, [reply["seconds"] for reply in evaluated], columns)
