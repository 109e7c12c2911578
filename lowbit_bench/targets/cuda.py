"""An NVIDIA GPU: int8 matrix products, replayed as a CUDA graph and timed with device events."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch

from lowbit_bench.errors import Infeasible, LowbitError, TargetUnavailable, Unsupported
from lowbit_bench.graph import Graph, ops, reference
from lowbit_bench.graph.onnx_model import Artifact
from lowbit_bench.records import Timing
from lowbit_bench.targets import host
from lowbit_bench.targets.base import Target
from lowbit_bench.targets.cuda_network import Network

_WARM_UP_CALLS = 3
_SAMPLE_S = 0.002
_SAMPLES = 20
_VALUES_PER_BATCH = 2**22


class CUDA(Target):
    """Times at batch 1 and at `batch`. With `device="cpu"` the same operations run on the CPU,
    without a CUDA graph, and their times are marked as emulated."""

    name = "cuda"

    def __init__(self, batch: int = 1024, device: str = "cuda") -> None:
        if not isinstance(batch, int) or batch < 1:
            raise LowbitError(f"batch must be a whole number from 1 up, got {batch!r}.")
        kind, _, index = str(device).partition(":")
        if device != "cpu" and not (kind == "cuda" and (index or "0").isdecimal()):
            raise LowbitError(f'device must be "cuda", "cuda:N" or "cpu", got {device!r}.')
        self.batch, self.device = batch, device

    def prepare(self) -> str:
        """Runs a small network as it would be timed, and compares it with the reference."""
        graph = _probe()
        x = np.random.default_rng(0).integers(0, 256, (96, *graph.input_shape), np.uint8)
        expected = reference.run(graph, x)
        try:
            with self._running(graph) as network:
                results = [self.scores(graph, x)]
                for batch in (1, 48):
                    replay = _Replay(network, batch)
                    results.append(
                        np.concatenate(list(map(replay.scores, np.split(x, 96 // batch))))
                    )
                    replay.seconds(1)
        except RuntimeError as error:
            raise LowbitError(f"int8 products or CUDA graphs fail here: {error}") from error
        if not all(np.array_equal(result, expected) for result in results):
            raise LowbitError(f"{self._device_name()} does not give the reference's results.")
        return f"{self._device_name()}, torch {torch.__version__}; results equal the reference"

    def scores(self, artifact: Artifact, x: np.ndarray) -> np.ndarray:
        with self._running(artifact) as network:
            graph = network.graph
            step = max(1, _VALUES_PER_BATCH // max(tensor.size for tensor in graph.types))
            scores = np.empty((len(x), *graph.output_shape), np.float32)
            for start in range(0, len(x), step):
                raw = torch.tensor(graph.check_inputs(x[start : start + step]))
                scores[start : start + step] = network(raw.to(network.device)).cpu().numpy()
        return scores

    def time(self, artifact: Artifact, x: np.ndarray) -> list[Timing]:
        with self._running(artifact) as network, host.timing_slot():
            return [self._time(network, x, batch) for batch in sorted({1, self.batch})]

    def _time(self, network: Network, x: np.ndarray, batch: int) -> Timing:
        replay = _Replay(network, batch)
        calls, samples_s = math.ceil(_SAMPLE_S / replay.seconds(_WARM_UP_CALLS)), []
        for sample in range(_SAMPLES):
            replay.load(x[np.arange(sample * batch, (sample + 1) * batch) % len(x)])
            samples_s.append(replay.seconds(calls))
        on_gpu = network.device.type == "cuda"
        return Timing(
            device=self._device_name(),
            runtime="torch-cuda-graph" if on_gpu else "torch-cpu",
            size_bytes=network.size_bytes,
            samples_s=samples_s,
            batch=batch,
            emulated=not on_gpu,
            details=host.describe() | {"torch": str(torch.__version__), "cuda": torch.version.cuda},
        )

    @contextmanager
    def _running(self, artifact: Artifact) -> Iterator[Network]:
        if not isinstance(artifact, Graph):
            raise Unsupported("This model has no integer graph. Only `onnxruntime` can run it.")
        device = torch.device(self.device)
        if device.type == "cuda":
            _require_gpu(device)
        try:
            with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
                yield Network(artifact, device)
        except torch.OutOfMemoryError:
            raise Infeasible(
                f"The GPU ran out of memory. It is timed at batch {self.batch}; "
                "lb.targets.CUDA(batch=...) sets another."
            ) from None

    def _device_name(self) -> str:
        on_cpu = self.device == "cpu"
        return host.device_name() if on_cpu else torch.cuda.get_device_name(self.device)


def _require_gpu(device: torch.device) -> None:
    if torch.version.cuda is None:
        raise TargetUnavailable(
            f"torch {torch.__version__} is built without CUDA. Install a CUDA build of torch."
        )
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if count <= (device.index or 0):
        raise TargetUnavailable(
            f"torch sees {count} GPU(s), so not {device}. "
            "Check `nvidia-smi` and $CUDA_VISIBLE_DEVICES."
        )


class _Replay:
    """A network from raw input to class at one batch size, on buffers that stay in place."""

    def __init__(self, network: Network, batch: int) -> None:
        self._network, graph = network, network.graph
        self._input = torch.from_numpy(np.zeros((batch, *graph.input_shape), graph.input_dtype))
        self._input = self._input.to(network.device)
        self._call = self._capture() if self._input.is_cuda else self._run

    def load(self, x: np.ndarray) -> None:
        self._input.copy_(torch.tensor(self._network.graph.check_inputs(x)))

    def scores(self, x: np.ndarray) -> np.ndarray:
        self.load(x)
        self._call()
        return self._scores.cpu().numpy()

    def seconds(self, calls: int) -> float:
        """The mean time of so many calls."""
        if not self._input.is_cuda:
            began = time.perf_counter()
            for _ in range(calls):
                self._call()
            return (time.perf_counter() - began) / calls
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(calls):
            self._call()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000 / calls

    def _run(self) -> None:
        self._scores = self._network(self._input)
        self._classes = self._scores.argmax(1)

    def _capture(self) -> Callable[[], None]:
        # Libraries set themselves up on first use, which cannot be captured.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(_WARM_UP_CALLS):
                self._run()
        torch.cuda.current_stream().wait_stream(side)
        captured = torch.cuda.CUDAGraph()
        with torch.cuda.graph(captured, stream=side):
            self._run()
        return captured.replay


def _probe() -> Graph:
    """Matrix, depthwise and dense layers, in sizes that all need padding."""
    random = np.random.default_rng(0)

    def conv(source: int, outputs: int, inputs: int, side: int, **options: object) -> ops.Conv:
        weight = random.integers(-128, 128, (outputs, inputs, side, side), np.int8)
        fields = {"weight": weight, "weight_grid": ops.INT8, "kernel": (side, side), **options}
        return ops.Conv.model_validate({"inputs": (source,), **fields})

    def rescale(source: int, channels: int, spread: float, **options: object) -> ops.Rescale:
        scale = random.normal(0, spread, (1, channels)).astype(np.float32)
        bias = random.normal(0, 1, channels).astype(np.float32)
        return ops.Rescale.model_validate(
            {"inputs": (source,), "scale": scale, "bias": bias} | options
        )

    nodes = (
        ops.Input(shape=(3, 6, 6), dtype="uint8"),
        conv(0, 20, 3, 3, padding=(1, 1, 1, 1)),
        rescale(1, 20, 1e-3, mode="round", low=-128, high=127),
        ops.Pool(inputs=(2,), mode="max", kernel=(2, 2), stride=(2, 2)),
        conv(3, 20, 1, 3, padding=(1, 1, 1, 1), groups=20),
        rescale(4, 20, 1e-3, mode="sign"),
        conv(5, 10, 20, 3),
        rescale(6, 10, 1e-2, mode="float"),
    )
    return Graph(nodes=nodes, input_shape=(3, 6, 6), output_shape=(10,))
