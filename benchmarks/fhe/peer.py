"""Concrete ML's side. It runs in Concrete ML's own environment, and prints one line of JSON.

peer.py DATA WEIGHTS INPUT_BITS METHOD BITS simulate|time
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import published
import torch
from concrete.ml.torch.compile import compile_brevitas_qat_model

SIMULATED, ENCRYPTED = 500, 1  # a sample takes it tens of milliseconds, and tens of seconds
HOPELESS = 20  # answers lost


def main(data_file: str, weights: str, input_bits: str, method: str, bits: str, job: str) -> dict:
    data = np.load(data_file)
    rounding = None if method == "none" else {"n_bits": int(bits), "method": method}
    model = published.load(int(input_bits), Path(weights))
    try:  # its default error probability is ours: 2^-40 a look-up
        module = compile_brevitas_qat_model(
            model, data["train_x"], rounding_threshold_bits=rounding
        )
    except RuntimeError as error:
        return {"error": str(error)[:200]}
    circuit = module.fhe_circuit
    found = {"lookups": circuit.programmable_bootstrap_count, "complexity": circuit.complexity}
    if job == "simulate":
        x, y = data["val_x"][:SIMULATED], data["val_y"][:SIMULATED]
        right, lost = model(torch.tensor(x)).argmax(1).numpy() == y, 0
        for part in np.split(np.arange(SIMULATED), 10):
            scores = module.forward(x[part], fhe="simulate")
            lost += int(right[part].sum() - (scores.argmax(1) == y[part]).sum())
            if lost >= HOPELESS:
                break
        return found | {"accuracy_lost": lost / SIMULATED}

    circuit.keygen()
    times = []
    for sample in data["val_x"][: ENCRYPTED + 1]:
        question = circuit.encrypt(module.quantize_input(sample[None]))
        start = time.perf_counter()
        circuit.run(question)
        times.append(time.perf_counter() - start)
    return found | {"latency_s": np.median(times[1:])}  # the first warms up


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])), flush=True)
    os._exit(0)  # Concrete can hang as Python exits
