"""Seconds per MNIST epoch of a 784-256-256-256-10 net on one thread: our quantisers and stock ones.

    python benchmarks/training.py

Both kinds run in our loop (batch 256, fused Adam, bfloat16 where the CPU has it, validation
included), so the difference is the quantisers' alone.
"""

import statistics
from itertools import pairwise
from unittest.mock import patch

import torch
from brevitas import nn as qnn
from brevitas.quant import SignedBinaryActPerTensorConst, SignedBinaryWeightPerTensorConst
from torch import nn

import lowbit_bench as lb
from lowbit_bench.recipes import QAT, Job
from lowbit_bench.records import Epoch

WIDTHS = [784, 256, 256, 256, 10]
EPOCHS = 5  # the median leaves out the first epochs, in which stock quantisers collect statistics


def stock_mlp(bits: int) -> nn.Module:
    def linear(inputs: int, outputs: int, bias: bool) -> nn.Module:
        if bits == 1:
            return qnn.QuantLinear(inputs, outputs, bias, SignedBinaryWeightPerTensorConst)
        return qnn.QuantLinear(inputs, outputs, bias, weight_bit_width=bits)

    def activation() -> nn.Module:
        if bits == 1:
            return qnn.QuantIdentity(SignedBinaryActPerTensorConst)
        return qnn.QuantReLU(bit_width=bits)

    layers = [nn.Flatten(), qnn.QuantReLU(bit_width=bits)]
    for inputs, outputs in pairwise(WIDTHS[:-1]):
        layers += [linear(inputs, outputs, False), nn.BatchNorm1d(outputs), activation()]
    return nn.Sequential(*layers, linear(*WIDTHS[-2:], True))


def our_mlp(bits: int) -> nn.Module:
    return lb.models.mlp(WIDTHS[0], WIDTHS[1:-1], WIDTHS[-1], weight_bits=bits, act_bits=bits)


def main() -> None:
    torch.set_num_threads(1)
    data = lb.data.mnist()
    print("| Bits | Quantisers | Seconds an epoch | Validation accuracy |\n|---|---|---|---|")
    cases = [(b, *kind) for b in (1, 2, 4) for kind in (("ours", our_mlp), ("stock", stock_mlp))]
    for bits, name, build in [(32, "none", our_mlp), *cases]:
        torch.manual_seed(0)
        curve: list[Epoch] = []
        job = Job(data, torch.device("cpu"), 0, report=curve.append)
        QAT(epochs=EPOCHS, plain=True).fit(build(bits), job)
        seconds = statistics.median(point.seconds for point in curve)
        print(f"| {bits} | {name} | {seconds:.2f} | {curve[-1].accuracy:.2%} |", flush=True)


if __name__ == "__main__":
    with patch("lowbit_bench.recipes.loop.fuse"):  # so that the stock ones are as Brevitas has them
        main()
