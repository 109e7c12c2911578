"""On a GPU: training beside stock Brevitas, and the `cuda` target beside PyTorch in float16.

python -m benchmarks.gpu
"""

import statistics
from unittest.mock import patch

import torch
from torch import nn

import lowbit_bench as lb
from benchmarks.front.problems import PROBLEMS
from lowbit_bench.lowering import lower
from lowbit_bench.recipes import QAT, Job, loop
from lowbit_bench.records import Epoch

GPU = torch.device("cuda")
CASES = [
    ("mnist", {"width": 256, "depth": 3, "weight_bits": 1, "act_bits": 1}),
    ("cifar", {"channels": 32, "weight_bits": 4, "act_bits": 4}),
]


def epoch(model: nn.Module, data: lb.data.Dataset, plain: bool = False) -> str:
    curve: list[Epoch] = []
    QAT(epochs=3, plain=plain).fit(model, Job(data, GPU, 0, report=curve.append))
    return f"{min(point.seconds for point in curve):.3f} s ({curve[-1].accuracy:.1%})"


@torch.no_grad()
def float16_seconds(model: nn.Module, data: lb.data.Dataset, batch: int) -> float:
    """From raw input to class, as a CUDA graph too."""
    twin = lb.models.float_twin(model).to(GPU, torch.float16, memory_format=torch.channels_last)
    raw, graph = torch.tensor(data.val.x[:batch], device=GPU), torch.cuda.CUDAGraph()
    twin(raw.half() / 255)
    with torch.cuda.graph(graph):
        twin(raw.half() / 255).argmax(1)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    for _ in range(2):  # the first round warms up
        start.record()
        for _ in range(100):
            graph.replay()
        end.record()
        end.synchronize()
    return start.elapsed_time(end) / 1000 / 100


def main() -> None:
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for name, params in CASES:
        problem = PROBLEMS[name]
        data, model = problem.data(), problem.ours(params)
        print(f"{name} {params}")
        with patch.object(loop, "is_known", lambda model: False):
            with patch.object(loop, "fuse", lambda model: None):
                stock = epoch(problem.stock(params), data, plain=True)
            print("  An epoch of stock Brevitas with fused Adam:", stock)
            print("  Our layers, kernel by kernel:", epoch(problem.ours(params), data))
        print("  Stock layers, replayed:", epoch(problem.stock(params), data))
        print("  Our layers, replayed:", epoch(model, data))
        for timing in lb.targets.CUDA().time(lower(model, data), data.val.x):
            ours = statistics.median(timing.samples_s)
            peer = float16_seconds(model, data, timing.batch)
            print(f"  Batch {timing.batch}: {ours * 1e6:.0f} us; float16 {peer * 1e6:.0f} us")


if __name__ == "__main__":
    main()
