"""Times our artifacts beside ONNX Runtime, in one run: batch 1, one pinned thread.

python -m benchmarks.kernels [--kernels avx512 avx2] [--networks CNV ...]
"""

import argparse
from statistics import geometric_mean, median

import torch

import lowbit_bench as lb
from benchmarks import networks, ort_peer
from lowbit_bench.targets import host
from lowbit_bench.targets.cpu import CPU
from lowbit_bench.targets.onnxruntime import time_session

WIDTHS = {"W1A1": 1, "W2A2": 2, "W4A4": 4, "W8A8": 8, "float": None}
ROUNDS = 3
Times = dict[str, float]


def measure(network: networks.Network, targets: dict[str, CPU]) -> Times:
    """Median seconds of the peer's forms and of ours, in interleaved rounds."""
    build, shape = network
    data = networks.noise(shape)
    x = data.normalize(torch.from_numpy(data.train.x)).numpy()
    model = networks.calibrated(build, data, weight_bits=8, act_bits=8)
    peers = ort_peer.sessions(lb.models.float_twin(model).eval(), x)
    graphs = {name: networks.graph(build, data, bits) for name, bits in WIDTHS.items()}
    samples: dict[str, list[float]] = {}
    for _ in range(ROUNDS):
        for name, session in peers.items():
            with host.timing_slot():
                samples.setdefault(name, []).extend(time_session(session, x)[0])
        for kernels, target in targets.items():
            for width, graph in graphs.items():
                (timing,) = target.time(graph, data.train.x)
                samples.setdefault(f"{kernels} {width}", []).extend(timing.samples_s)
    times = {name: median(values) for name, values in samples.items()}
    return times | {"int8": min(t for name, t in times.items() if name.startswith("int8"))}


def table(results: dict[str, Times], kernels: str) -> str:
    def gain(times: Times, width: str) -> float:
        return times["fp32" if width == "float" else "int8"] / times[f"{kernels} {width}"]

    rows = [[kernels, "ORT fp32", "ORT int8", *WIDTHS], ["---"] * (3 + len(WIDTHS))]
    for name, times in results.items():
        ours = [f"{micro(times[f'{kernels} {w}'])} ({gain(times, w):.1f}x)" for w in WIDTHS]
        rows.append([name, micro(times["fp32"]), micro(times["int8"]), *ours])
    means = [geometric_mean(gain(times, w) for times in results.values()) for w in WIDTHS]
    rows.append(["Geometric mean", "", "", *(f"**{mean:.1f}x**" for mean in means)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def micro(seconds: float) -> str:
    return f"{float(f'{seconds * 1e6:.3g}'):g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", nargs="+", default=[CPU().isa.name])
    parser.add_argument("--networks", nargs="+", choices=networks.TUNED_ON | networks.HELD_OUT)
    options = parser.parse_args()
    torch.set_num_threads(1)
    targets = {kernels: CPU(kernels) for kernels in options.kernels}
    print(f"{host.device_name()}. Microseconds, and the gain on int8 (on fp32 for float).")
    for group in (networks.TUNED_ON, networks.HELD_OUT):
        names = [name for name in group if name in (options.networks or group)]
        results = {name: measure(group[name], targets) for name in names}
        for kernels in targets if results else ():
            print(f"\n{table(results, kernels)}", flush=True)


if __name__ == "__main__":
    main()
