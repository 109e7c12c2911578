"""Estimates what the NEON kernels' inner loops cost, without a board.

    python benchmarks/arm_estimate.py [--mca llvm-mca-19] [--assembly]

Each layer is generated and compiled exactly as for a board. llvm-mca then schedules its inner loop
on a model of the core. It assumes that every load hits the first cache, and it sees none of the
work around the loop. For real figures: lowbit-bench sweep mnist_arm --target ssh://user@board
"""

import argparse
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lowbit_bench.codegen import Isa, generate, toolchain
from lowbit_bench.codegen.isa import choose
from lowbit_bench.codegen.runner import Runner
from lowbit_bench.graph import Graph, ops

GOAL = 7  # times ahead of float, for binary
ITERATIONS = 200
# Core, its name in LLVM, and its kernels. LLVM's model of the A76 is that of its twin, the N1.
CORES = [
    ("Cortex-A72", "cortex-a72", choose("aarch64", name="neon")),
    ("Cortex-A76", "neoverse-n1", choose("aarch64", name="neon-dot")),
    ("Cortex-A9", "cortex-a9", choose("armv7", name="neon32")),
]
LAYERS = {"3x3 conv": ((128, 14, 14), 128, 3), "dense": ((1024, 1, 1), 1024, 1)}
GRIDS = {"float": None, "int8": ops.INT8, "binary": ops.BIPOLAR}
# The instruction that does a kernel's products, and how many it does.
PRODUCTS = {
    r"fmla\s+v\d+\.4s|vmla\.f32\s+q": 4,
    r"sm(ull|lal)2?\s+v\d+\.8h|vm(ull|lal)\.s8\s+q": 8,
    r"sdot\s+v\d+\.4s": 16,
    r"cnt\s+v\d+\.16b|vcnt\.8\s+q": 128,
}


@dataclass(frozen=True)
class Loop:
    instructions: list[str]

    @property
    def macs(self) -> int:
        return sum(
            count
            for pattern, count in PRODUCTS.items()
            for line in self.instructions
            if re.match(pattern, line)
        )

    @property
    def spills(self) -> int:
        """Instructions that touch the stack."""
        return sum(bool(re.search(r"\bsp\b|Spill|Reload", line)) for line in self.instructions)


def layer(shape: tuple[int, int, int], outputs: int, kernel: int, grid: ops.Grid | None) -> Graph:
    """One layer with weights and activations on the grid."""
    rng = np.random.default_rng(0)
    weight = rng.standard_normal((outputs, shape[0], kernel, kernel), dtype=np.float32)
    mode: dict = {"mode": "float", "low": 0}
    if grid:
        weight = rng.choice(range(grid.low, grid.high + 1, grid.step), weight.shape).astype(np.int8)
        mode = {"mode": "round", "low": grid.low, "high": grid.high}
        mode = {"mode": "sign"} if grid == ops.BIPOLAR else mode

    def rescale(source: int, channels: int, **fields: object) -> ops.Rescale:
        scale, bias = rng.uniform(0.1, 1, (2, 1, channels)).astype(np.float32)
        return ops.Rescale(inputs=(source,), scale=scale, bias=bias[0], **fields)

    size = outputs * (shape[1] - kernel + 1) ** 2
    nodes = [
        ops.Input(shape=shape, dtype="float32"),
        rescale(0, shape[0], **mode),
        ops.Conv(inputs=(1,), weight=weight, weight_grid=grid, kernel=(kernel, kernel)),
        rescale(2, outputs, **mode),
        rescale(3, outputs, mode="float"),
        ops.Reshape(inputs=(4,), shape=(size, 1, 1)),
    ]
    return Graph(nodes=nodes, input_shape=shape, output_shape=(size,))


def assembly(graph: Graph, isa: Isa) -> str:
    with tempfile.TemporaryDirectory() as folder:
        source, compiled = Path(folder, "runner.c"), Path(folder, "runner.s")
        source.write_text(Runner(generate(graph, isa)).source)
        toolchain.clang(isa, "-S", source, "-o", compiled)
        return compiled.read_text()


def inner_loops(text: str) -> list[Loop]:
    """The blocks that end in a branch to their own start."""
    blocks = re.finditer(
        r"^(\.LBB\w+):.*\n((?:[^.\w].*\n)*?\s+(?:b|cbn?z).*\1$)", text, re.MULTILINE
    )
    return [
        Loop([line for line in map(str.strip, block[2].splitlines()) if line[:1].isalpha()])
        for block in blocks
    ]


def cycles(loop: Loop, isa: Isa, core: str, mca: str) -> float:
    target = ["-mtriple=aarch64"] if isa.arch == "aarch64" else ["-mtriple=armv7a", "-mattr=+neon"]
    command = [mca, *target, f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    # The A9's model cannot schedule vldm and vstm, so it gets the loads and stores that they equal.
    source = re.sub(
        r"v(ld|st)mia\s+(\w+), (\{.*\})", r"v\g<1>1.64 \3, [\2]", "\n".join(loop.instructions)
    )
    report = subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True)
    return int(re.findall(r"Total Cycles:\s+(\d+)", report.stdout)[0]) / ITERATIONS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mca", default="llvm-mca-19")
    parser.add_argument("--assembly", action="store_true", help="print each loop to stderr")
    options = parser.parse_args()
    print("| Core | Layer | Kernel | Instructions | MACs | Spills | Cycles/MAC | Ahead of float |")
    print("|---|---|---|--:|--:|--:|--:|--:|")
    met = True
    for name, core, isa in CORES:
        for kind, geometry in LAYERS.items():
            costs = {}
            for kernel, grid in GRIDS.items():
                loops = inner_loops(assembly(layer(*geometry, grid), isa))
                loop = max(loops, key=lambda loop: loop.macs)
                costs[kernel] = cycles(loop, isa, core, options.mca) / loop.macs
                counts = len(loop.instructions), loop.macs, loop.spills
                figures = f"{costs[kernel]:#.3g}", f"{costs['float'] / costs[kernel]:.1f}x"
                print(f"| {' | '.join(map(str, (name, kind, kernel, *counts, *figures)))} |")
                if options.assembly:
                    print(*loop.instructions, sep="\n", file=sys.stderr)
            met &= costs["float"] >= GOAL * costs["binary"]
    return not met


if __name__ == "__main__":
    sys.exit(main())
