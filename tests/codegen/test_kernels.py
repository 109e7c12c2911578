"""Generated C equals the reference on every instruction set that can run here."""

import platform
import shutil
import subprocess

import numpy as np
import pytest

from lowbit_bench.codegen import ISAS, generate
from lowbit_bench.codegen.runner import Runner
from lowbit_bench.graph import Graph, ops, reference
from lowbit_bench.targets import host
from lowbit_bench.targets.cpu import CPU
from lowbit_bench.targets.native import run_here
from tests.graphs import random_graph, random_inputs

FEATURES = host.cpu_features(host.cpuinfo())
NATIVE = [isa for isa in ISAS if isa.arch == platform.machine() and isa.features <= FEATURES]
EMULATED = [isa for isa in ISAS if isa.arch.startswith(("arm", "aarch")) and isa not in NATIVE]
# The oldest core that each build must run on.
CORES = {
    "neon-dot": "cortex-a76",
    "aarch64": "cortex-a53",
    "armv7": "cortex-a8",
    "armv6": "arm1176",
}


def named(value):
    return f"{value.arch}-{value.name}" if value in ISAS else None


def graph_for(seed):
    return random_graph(seed, floats=seed % 6 == 5, dense=seed % 4 == 3, per_pixel=seed % 8 == 2)


def check(graph, isa, command=None, exact=True):
    runner, x = Runner(generate(graph, isa)), random_inputs(graph, 6)
    if command is None:
        command = [runner.build()]
        if isa not in NATIVE:
            qemu = "qemu-aarch64" if isa.arch == "aarch64" else "qemu-arm"
            if not shutil.which(qemu):
                pytest.skip(f"{qemu} is not installed")
            command = [qemu, "-cpu", CORES.get(isa.name) or CORES[isa.arch], *command]
    scores = runner.read_scores(run_here(command, runner.scores_request(), x), len(x))
    expected = reference.run(graph, x)
    np.testing.assert_allclose(scores, expected, rtol=0 if exact else 1e-3, atol=(not exact) * 1e-3)


@pytest.mark.parametrize(
    ("isa", "seed"),
    [(isa, 100 * i + seed) for i, isa in enumerate(NATIVE) for seed in range(30)]
    + [(isa, 100 * i + seed) for i, isa in enumerate(EMULATED, 3) for seed in range(10)],
    ids=named,
)
def test_random_graphs(isa, seed):
    check(graph_for(seed), isa, exact=seed % 6 != 5)


@pytest.mark.parametrize("isa", [isa for isa in NATIVE + EMULATED if isa.primitives], ids=named)
def test_narrow_sums_do_not_overflow_at_the_extremes(isa):
    """Every product is as large as it can be, over far more words than a narrow sum holds."""
    ones, nodes = np.ones((1, 4096), np.float32), [ops.Input(shape=(4096, 1, 1), dtype="uint8")]
    sums = []
    for weight_bits, top in [(1, 1), (1, 255), (4, 255), (8, 15), (6, 63), (8, 255)]:
        half = 2 ** (weight_bits - 1)
        grid = ops.BIPOLAR if weight_bits == 1 else ops.Grid(-half, half - 1)
        weight = np.int8(grid[:2]).repeat(4096).reshape(2, 4096, 1, 1)
        clip = {"mode": "round", "low": 0, "high": top}
        nodes.append(ops.Rescale(inputs=(0,), scale=ones, bias=0 * ones[0], **clip))
        nodes.append(ops.Conv(inputs=(len(nodes) - 1,), weight=weight, weight_grid=grid))
        sums.append(len(nodes) - 1)
    nodes.append(ops.Concat(inputs=sums))
    last = {"scale": ones[:, :12], "bias": 0 * ones[0, :12], "mode": "float"}
    nodes.append(ops.Rescale(inputs=(len(nodes) - 1,), **last))
    check(Graph(nodes=nodes, input_shape=(4096,), output_shape=(12,)), isa)


@pytest.mark.parametrize("seed", range(1000, 1012))
def test_no_memory_fault_or_undefined_behaviour(seed, tmp_path):
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    graph, isa = graph_for(seed), NATIVE[seed % len(NATIVE)]
    (tmp_path / "runner.c").write_text(Runner(generate(graph, isa)).source)
    sanitisers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    command = ["gcc", "-Wall", "-Werror", *sanitisers, *isa.flags, "runner.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
    check(graph, isa, [tmp_path / "a.out"], exact=seed % 6 != 5)


def test_other_weights_run_the_same_code():
    graph = random_graph(2)
    nodes = [
        node.model_copy(update={"weight": node.weight[::-1]}) if node.op == "conv" else node
        for node in graph.nodes
    ]
    other = Graph(nodes=nodes, input_shape=graph.input_shape, output_shape=graph.output_shape)
    assert CPU().program(graph).constants != CPU().program(other).constants
    assert CPU().shape_key(graph) == CPU().shape_key(other) != CPU().shape_key(random_graph(4))


def test_the_cpu_target_scores_and_times():
    graph = random_graph(2)
    x = random_inputs(graph, 100)
    assert np.array_equal(CPU().scores(graph, x), reference.run(graph, x))
    assert CPU().scores(graph, x[:0]).shape == (0, *graph.output_shape)
    (timing,) = CPU().time(graph, x)
    assert len(timing.samples_s) >= 5 and min(timing.samples_s) > 0
    assert timing.runtime == f"c-{NATIVE[0].name}" and not timing.emulated
