"""Trains a residual CNN at each width, and holds every export against what was recorded.

python -m benchmarks.exports        (needs MNIST, gcc, clang, binutils and the qonnx package)
"""

import subprocess
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import torch
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.transformation.change_batchsize import ChangeBatchSize
from qonnx.transformation.infer_shapes import InferShapes
from torch import nn

import lowbit_bench as lb
from lowbit_bench.codegen import toolchain
from lowbit_bench.data import Dataset
from lowbit_bench.export import c
from lowbit_bench.export.qonnx import to_qonnx
from lowbit_bench.graph import Graph
from lowbit_bench.lowering import lower
from lowbit_bench.targets.cpu import CPU
from lowbit_bench.targets.onnxruntime import OnnxRuntime

WIDTHS = (1, 2, 4, 8, "mixed")
TRAINING_IMAGES, QONNX_BATCH = 20_000, 500


def residual_net(bits: int | str) -> nn.Module:
    options = {"width": 0.25, "channels": 1, "large_images": True}
    if isinstance(bits, int):
        return lb.models.resnet(18, weight_bits=bits, act_bits=bits, **options)
    plain = lb.models.float_twin(lb.models.resnet(18, **options))
    convs = [name for name, layer in plain.named_modules() if isinstance(layer, nn.Conv2d)]
    weights = {name: (8, 4, 2, 1, 3)[i % 5] for i, name in enumerate(convs)}
    reads = {name: (8, 4, 2, 5)[i % 4] for i, name in enumerate(convs)}
    return lb.quantize(plain, weight_bits=weights | {"*": 8}, act_bits=reads | {"*": 4})


def output(folder: Path, *command: str) -> str:
    return subprocess.check_output(command, cwd=folder, text=True)


def qonnx_classes(graph: Graph, x: np.ndarray) -> np.ndarray:
    model = ModelWrapper(to_qonnx(graph))
    model = model.transform(ChangeBatchSize(QONNX_BATCH)).transform(InferShapes())
    batches = np.split(x.astype(np.float32), len(x) // QONNX_BATCH)
    return np.concatenate([execute_onnx(model, {"input": b})["scores"] for b in batches]).argmax(1)


def row(bits: int | str, data: Dataset, folder: Path) -> list[str]:
    torch.manual_seed(0)
    device, target, x = torch.device("cpu"), CPU(), data.test.x
    model = lb.recipes.QAT(epochs=2).fit(residual_net(bits), lb.recipes.Job(data, device, 0)).model
    graph = lower(model, data)
    classes = target.scores(graph, x).argmax(1)

    c.write(graph, folder, data.val.x, target.isa)
    (folder / "inputs").write_bytes(x.tobytes())
    output(folder, "cc", "-std=c99", "-Wall", "-Werror", "main.c", "model.c")
    plain = [int(line.split()[0]) for line in output(folder, "./a.out", "inputs").splitlines()]
    others = [
        np.array(plain),
        OnnxRuntime().scores(graph, x).argmax(1),
        qonnx_classes(graph, x),
        lb.recipes.predict(model, data, data.test, device).argmax(1),
    ]
    cells = [str(bits), f"{np.mean(classes == data.test.y):.2%}"]
    cells += [f"{np.mean(other == classes):.2%}" for other in others]
    return cells + against_the_record(graph, data.val.x, folder)


def against_the_record(graph: Graph, x: np.ndarray, folder: Path) -> list[str]:
    """How far the latency and constant data of each compiler's build are from the record's."""
    target, cells = CPU(), []
    for compiler in ("gcc", "clang"):
        output(folder, compiler, *toolchain.flags(target.isa), "-c", "model.c")
        output(folder, compiler, "-O2", "main.c", "model.o")
        ((timing,),) = target.time_quietly([graph], x)
        micros = median(float(output(folder, "./a.out").split()[-5]) for _ in range(3))
        sections = [line.split() for line in output(folder, "size", "-A", "model.o").splitlines()]
        size = sum(int(line[1]) for line in sections if line and line[0].startswith(".rodata"))
        cells.append(f"{micros / 1e6 / median(timing.samples_s) - 1:+.0%}")
        cells.append(f"{size / timing.size_bytes - 1:+.2%}")
    return cells


def main() -> None:
    full = lb.data.mnist()
    train, val, test = ((split.x, split.y) for split in (full.train, full.val, full.test))
    data = lb.data.arrays(*(part[:TRAINING_IMAGES] for part in train), val=val, test=test)
    print("| Bits | Test accuracy | Plain `cc` | ONNX | QONNX | PyTorch ", end="")
    print("| gcc time | gcc size | clang time | clang size |\n" + "|---" * 10 + "|")
    for bits in WIDTHS:
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {' | '.join(row(bits, data, Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main()
