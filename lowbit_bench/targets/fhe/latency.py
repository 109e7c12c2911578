"""Estimates a circuit's evaluation time from its operations, at prices measured on the device."""

import hashlib
import json
import math
import sys
from collections.abc import Callable

import numpy as np
from filelock import FileLock
from scipy import optimize, sparse

from lowbit_bench.paths import cache_dir
from lowbit_bench.targets.fhe.circuit import Circuit, Lookups, Readings
from lowbit_bench.targets.fhe.runs import Compiled

# Look-up bits, look-ups for each core, inputs and output bits. Between them they vary every term.
PROBES = [
    (2, 1, 8, 4),
    (2, 12, 8, 4),
    (3, 12, 8, 10),
    (4, 12, 8, 4),
    (4, 12, 8, 10),
    (4, 1, 800, 10),
    (4, 24, 800, 10),
    (5, 6, 8, 4),
    (6, 1, 8, 4),
    (6, 6, 8, 4),
]
_CACHED_POLYNOMIAL = 4096  # longer ones outgrow the processor's cache


def work(compiled: Compiled, cores: int) -> np.ndarray:
    """Operations on the busiest core: Fourier transforms and their products in look-ups, products
    in key switches and in sums, transforms that miss the cache, bytes of ciphertext to copy, and
    what every call pays: a fixed part, and one that grows with the keys."""
    keyset, total = compiled.keyset, np.zeros(8)
    total[5:] = compiled.ciphertext_bytes, 1, compiled.key_bytes
    for entry in compiled.statistics["statistics"]:
        turns, key = math.ceil(entry["count"] / cores), entry["keys"][0][1]
        if entry["operation"] == "PBS":
            p = keyset["lweBootstrapKeys"][key]["params"]
            rows, levels, size = p["glweDimension"] + 1, p["levelCount"], p["polynomialSize"]
            each = turns * p["inputLweDimension"] * rows * size
            transforms = each * (levels + 1) * math.log2(size)
            total[:2] += transforms, each * rows * levels
            total[4] += transforms * max(0, math.log2(size / _CACHED_POLYNOMIAL))
        elif entry["operation"] == "KEY_SWITCH":
            p = keyset["lweKeyswitchKeys"][key]["params"]
            total[2] += turns * p["inputLweDimension"] * p["outputLweDimension"] * p["levelCount"]
        else:
            total[3] += turns * keyset["lweSecretKeys"][key]["params"]["lweDimension"]
    return total


def prices(
    device: str, cores: int, measure: Callable[[Circuit], tuple[Compiled, float]]
) -> np.ndarray:
    """Seconds for each kind of `work`. They are fitted once for each device, and kept."""
    name = hashlib.sha256(repr((device, cores, PROBES)).encode()).hexdigest()[:16]
    path = cache_dir("fhe") / f"prices-{name}.json"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            print(f"Timing {len(PROBES)} small circuits on {device}, once.", file=sys.stderr)
            runs = [measure(probe(bits, each * cores, *rest)) for bits, each, *rest in PROBES]
            shares = np.array([work(compiled, cores) / seconds for compiled, seconds in runs])
            units = shares.max(axis=0)
            fitted = optimize.nnls(shares / units, np.ones(len(runs)))[0] / units
            path.with_suffix(".part").write_text(json.dumps(fitted.tolist()))
            path.with_suffix(".part").replace(path)
        return np.array(json.loads(path.read_text()))


def probe(bits: int, count: int, inputs: int, output_bits: int) -> Circuit:
    """One round of look-ups on dense sums, and ten outputs that read all wires."""
    rng = np.random.default_rng(0)

    def readings(rows: int, reads: int, precision: int) -> Readings:
        weights = np.zeros((rows, inputs + count), np.int64)
        weights[:, :reads] = rng.choice([-1, 1], (rows, reads))
        return Readings(sparse.csr_array(weights), np.zeros(rows), np.full(rows, precision))

    near = rng.integers(2, size=(count, 2**bits))
    lookups = Lookups("probe", readings(count, inputs, bits + 1), np.hstack([near, 1 - near]))
    return Circuit(
        [], inputs, 1, [lookups], readings(10, inputs + count, output_bits), "probe", [], 1
    )
