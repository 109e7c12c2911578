"""What each default saves in a training step, on one thread. The variants take turns, so that a
machine whose speed drifts slows them alike.

python -m benchmarks.front.steps
"""

import time
from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import nn

from benchmarks.front.problems import PROBLEMS
from lowbit_bench.recipes import Job
from lowbit_bench.recipes.devices import keep_freed_memory
from lowbit_bench.recipes.fusing import unfuse
from lowbit_bench.recipes.loop import Loop
from lowbit_bench.recipes.losses import Supervised
from lowbit_bench.recipes.optimizers import suited
from lowbit_bench.recipes.stages import finish

ROUNDS, STEPS = 15, 5
SIZES = [
    ("mnist", {"width": 32, "depth": 2}),
    ("mnist", {"width": 256, "depth": 2}),
    ("cifar", {"channels": 4}),
    ("cifar", {"channels": 16}),
]


def steps(model: nn.Module, job: Job, fused: bool = True, mixed: bool = True) -> Iterator[float]:
    loop = Loop(model, job, Supervised(job, None), lambda m: suited(m, 10, 5e-3, 0), epochs=1)
    if not fused:
        unfuse(model)
    if not mixed:
        loop.dtype = torch.float32
    return iter(loop)


def seconds(stepper: Iterator[float]) -> float:
    start = time.perf_counter()
    finish(islice(stepper, STEPS))
    return (time.perf_counter() - start) / STEPS


def main() -> None:
    torch.set_num_threads(1)
    keep_freed_memory()
    print("| Network | Bits | Ours | In float32 | Stock layers | Those unfused |")
    for name, size in SIZES:
        problem = PROBLEMS[name]
        job = Job(problem.data(), torch.device("cpu"), 0)
        for bits in (1, 4):
            params = size | {"weight_bits": bits, "act_bits": bits}
            variants = [
                steps(problem.ours(params), job),
                steps(problem.ours(params), job, mixed=False),
                steps(problem.stock(params), job),
                steps(problem.stock(params), job, fused=False),
            ]
            times = np.array([list(map(seconds, variants)) for _ in range(ROUNDS)])
            ratios = " | ".join(f"{r:.2f}x" for r in np.median(times[:, 1:] / times[:, :1], 0))
            print(f"| {name} {size} | {bits} | {np.median(times[:, 0]) * 1e3:.1f} ms | {ratios} |")


if __name__ == "__main__":
    main()
