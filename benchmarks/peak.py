"""Each kernel's share of the CPU's peak, the gain from pruning, and the time to compile.

python -m benchmarks.peak [--kernels avx512 avx2]
"""

import argparse
import os
import tempfile
import time
from statistics import median

import numpy as np
from torch import nn

import lowbit_bench as lb
from benchmarks import networks
from lowbit_bench.codegen import Program
from lowbit_bench.codegen.runner import Runner
from lowbit_bench.codegen.templates import render
from lowbit_bench.graph import Graph, layer_costs
from lowbit_bench.targets.cpu import CPU

CHAINS, ROUNDS = 12, 1000
# Bit-width: the product's primitive, its call, and the MACs that one lane does in a call.
PRODUCTS = {
    1: ("count", "count_add(s{i}, bit_xor(a, b))", 32),
    2: ("count", "count_add(s{i}, differ_where(a, b, c))", 16),
    4: ("short", "short_add(s{i}, a, b)", 4),
    8: ("dot", "dot_add(s{i}, a, b)", 4),
    None: ("real", "real_add(s{i}, a, b)", 1),
}


def peak_rate(target: CPU, bits: int | None) -> float:
    """MACs a second of the kernel's multiply instructions alone, on registers, with no loads."""
    product, call, macs = PRODUCTS[bits]
    if product not in target.isa.accumulators:
        product, call, macs = PRODUCTS[8]
    chains = range(min(CHAINS, target.isa.accumulators[product]))
    hidden = '__asm__ volatile("" : "+v"(a));'  # or the compiler would multiply only once
    body = [
        "vec a = load(w), b = load(w + 64), c = load(w + 128); (void)c;",
        *(f"{product}_t s{i} = ({product}_t)load(w + {4 * i});" for i in chains),
        f"ROLLED for (int k = 0; k < {ROUNDS}; k++) {{",
        *(f"{hidden} s{i} = {call.format(i=i)};" for i in chains),
        "}",
        *(f"store(y + {4 * i}, {product}_total(s{i}), LANES);" for i in chains),
    ]
    functions = {("const uint8_t *w, uint8_t *y", "\n".join(body)): "peak"}
    fields = {"calls": ["peak(input, workspace);"], "scores": "workspace", "classes": 32}
    source = render("classify.c.j2", isa=target.isa, pixels=1, functions=functions, **fields)
    runner = Runner(Program(target.isa, source, bytes(4), 256, 256, (32,)))
    answer = target.run(runner, runner.timing_request(), np.zeros(256, np.uint8))
    return ROUNDS * len(chains) * target.isa.lanes * macs / median(runner.read_timing(answer))


def convolutions(weight_bits: int | None, act_bits: int | None) -> nn.Module:
    """Eight padded 3 x 3 convolutions of 128 channels, behind a negligible first layer."""
    layers: list[nn.Module] = [lb.models.activation(8)]
    for inputs, kernel in [(3, 1), *[(128, 3)] * 8]:
        conv = lb.models.conv2d(inputs, 128, kernel, bits=weight_bits, padding=kernel // 2)
        layers += [conv, nn.BatchNorm2d(128), lb.models.activation(act_bits)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def latency(target: CPU, graph: Graph) -> float:
    shape = graph.input_shape
    ((timing,),) = target.time_quietly([graph], networks.noise(shape).train.x)
    return median(timing.samples_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", nargs="+", default=[CPU().isa.name])
    small, photos = networks.noise((3, 16, 16)), networks.noise(networks.PHOTO)
    for target in map(CPU, parser.parse_args().kernels):
        print(f"\n| {target.kernels} | Peak GMAC/s | Kernel | Half of CNV | CNV build, cached |")
        print("|---|---|---|---|---|")
        for bits in PRODUCTS:
            stack = networks.graph(convolutions, small, bits)
            rate = sum(cost.macs for cost in layer_costs(stack)) / latency(target, stack)
            peak = peak_rate(target, bits)
            builds = []
            for _ in ("cold", "cached"):
                whole = networks.graph(lb.models.cnv, photos, bits)
                start = time.perf_counter()
                Runner(target.program(whole)).build()
                builds.append(time.perf_counter() - start)
            half = networks.graph(lb.models.cnv, photos, bits, width=0.5)
            print(
                f"| {f'W{bits}A{bits}' if bits else 'float'} | {peak / 1e9:.0f} "
                f"| {rate / peak:.0%} | {latency(target, whole) / latency(target, half):.1f}x "
                f"| {builds[0]:.2f} s, {builds[1]:.2f} s |"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["LOWBIT_BENCH_CACHE"]:
        main()
