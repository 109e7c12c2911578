"""Estimated against encrypted times, on circuits that the estimate was not calibrated on.

    python benchmarks/fhe/estimates.py [DB ...]

It runs untrained networks of several kinds, then lists the encrypted runs in any databases given.
"""

import sys

import numpy as np
import torch
from torch import nn

import lowbit_bench as lb
from lowbit_bench import lowering
from lowbit_bench.models.blocks import activation, conv2d, linear, quantizer
from lowbit_bench.targets.fhe import FHE, latency
from lowbit_bench.targets.fhe.runs import compile_circuit


def cnn() -> nn.Module:
    return nn.Sequential(
        quantizer(1),
        conv2d(1, 2, 3, bits=2, bias=False),
        nn.BatchNorm2d(2),
        activation(2),
        nn.MaxPool2d(2),
        nn.Flatten(),
        linear(18, 2, bits=3),
    )


def mlp(hidden: list[int], weight_bits: int, act_bits: int, input_bits: int) -> nn.Module:
    bits = {"weight_bits": weight_bits, "act_bits": act_bits, "input_bits": input_bits}
    return lb.models.mlp(64, hidden, 2, **bits)


def plain_layer() -> tuple[float, float]:
    """Estimate and time of a 784-96-10 circuit whose 6-bit sums are looked up as they are."""
    device, circuit = FHE().device, latency.probe(6, 96, 784, 10)
    compiled = compile_circuit(device.client, circuit, FHE().p_error)
    run = device.run(compiled, np.zeros((2, circuit.inputs), np.int64), timeout_s=600)
    return device.estimate(compiled), min(run.samples_s)


def main() -> None:
    torch.manual_seed(0)
    x = np.random.default_rng(0).integers(0, 256, (2000, 1, 8, 8), dtype=np.uint8)
    data = lb.data.arrays(x, (x[:, 0, 0, 0] > 127).astype(int))
    cases = {
        "four neurons": (mlp([4], 2, 2, 1), FHE()),
        "convolution and pooling": (cnn(), FHE()),
        "three binary layers": (mlp([24, 16, 8], 1, 1, 1), FHE()),
        "mixed widths": (mlp([24, 12], 2, 2, 2), FHE()),
        "exact rounding to 4 bits": (mlp([24], 4, 3, 4), FHE(rounding_bits=4)),
        "approximate, 5 bits": (mlp([32], 4, 3, 4), FHE(rounding_bits=5, approximate=True)),
        "approximate, 6 bits": (mlp([12], 3, 2, 3), FHE(rounding_bits=6, approximate=True)),
        "approximate, 7 bits": (mlp([6], 4, 3, 4), FHE(rounding_bits=7, approximate=True)),
        "error probability 0.001": (mlp([48], 2, 2, 1), FHE(p_error=1e-3)),
    }
    rows = []
    for name, (model, target) in cases.items():
        model.train()(data.normalize(torch.tensor(x)))  # sets its ranges
        _, timing = target.run(lowering.lower(model.eval(), data), x[:3])
        rows.append((name, timing.columns["estimated_latency_s"], np.median(timing.samples_s)))
    rows.append(("96 look-ups of 6 bits", *plain_layer()))
    FHE().close()
    for db in sys.argv[1:]:
        for r in lb.results(db=db).dropna(subset="estimated_latency_s").itertuples():
            rows.append((f"{r.sweep} {r.trial}", r.estimated_latency_s, r.latency_s))
    for name, estimate, real in rows:
        print(f"{name:28} {estimate:7.3f} s for {real:7.3f} s  {estimate / real - 1:+.0%}")


if __name__ == "__main__":
    main()
