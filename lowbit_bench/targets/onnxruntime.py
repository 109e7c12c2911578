"""ONNX Runtime on one thread of this machine's CPU."""

import itertools
import math
import os
import time
from typing import Any

import numpy as np

from lowbit_bench.errors import Unsupported
from lowbit_bench.graph.graph import check_inputs
from lowbit_bench.graph.onnx_model import Artifact, OnnxModel
from lowbit_bench.records import Timing
from lowbit_bench.targets import host
from lowbit_bench.targets.base import Target

# Its own switch acts too late to stop the first report, so this must precede the import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime as ort

_VALUES_PER_BATCH = 2**16
_TIMED_INPUTS = 64
_WARM_UP_S = 0.02
_SAMPLE_S = 0.002
_SAMPLES = 20
_LEAST_SHARE = 0.05  # of the overhead; a smaller difference cannot be told from its noise


class OnnxRuntime(Target):
    """Runs the ONNX export. It also takes models that have no integer graph."""

    name = "onnxruntime"

    def prepare(self) -> str:
        return f"ONNX Runtime {ort.__version__}, one thread of {host.device_name()}"

    def scores(self, artifact: Artifact, x: np.ndarray) -> np.ndarray:
        return run_session(open_session(onnx_bytes(artifact)), x)

    def time(self, artifact: Artifact, x: np.ndarray) -> list[Timing]:
        model = onnx_bytes(artifact)
        session = open_session(model)
        with host.timing_slot():
            samples_s, overhead_s = time_session(session, x)
        details = {"onnxruntime": ort.__version__, "threads": 1, "call_overhead_s": overhead_s}
        return [
            Timing(
                device=host.device_name(),
                runtime=self.name,
                size_bytes=len(model),
                samples_s=samples_s,
                details=host.describe() | details,
            )
        ]


def onnx_bytes(artifact: Artifact) -> bytes:
    if isinstance(artifact, OnnxModel):
        return artifact.data
    from lowbit_bench.export.onnx import to_onnx  # slow to import, and of no use to a driver

    return to_onnx(artifact).SerializeToString()


def open_session(model: bytes) -> ort.InferenceSession:
    """One thread, with all of ONNX Runtime's optimisations."""
    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # errors reach us as exceptions
    try:
        return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its error classes have no common base
        raise Unsupported(f"ONNX Runtime cannot load this model: {error}") from None


def run_session(session: ort.InferenceSession, x: np.ndarray) -> np.ndarray:
    """Scores for raw samples, a few at a time."""
    (source,) = session.get_inputs()
    step = max(1, _VALUES_PER_BATCH // math.prod(source.shape[1:]))
    x = np.asarray(x)
    if x.ndim < 2 or not len(x):
        _checked(session, x)
        return np.empty((0, *session.get_outputs()[0].shape[1:]), np.float32)
    batches = (_checked(session, x[start : start + step]) for start in range(0, len(x), step))
    return np.concatenate([session.run(None, {source.name: batch})[0] for batch in batches])


def time_session(
    session: ort.InferenceSession, x: np.ndarray, samples: int = _SAMPLES
) -> tuple[list[float], float]:
    """Samples of the seconds for one input, and the call overhead that was taken off them.

    The overhead is the time of a model that takes the same input and computes nothing, measured
    in turn with the samples. Call this inside `host.timing_slot()`.
    """
    name = session.get_inputs()[0].name
    inputs = _checked(session, x[:: max(1, len(x) // _TIMED_INPUTS)][:_TIMED_INPUTS])
    feeds = [{name: sample[None]} for sample in inputs]
    real, idle = _Clock(session, feeds), _Clock(_idle_session(name, inputs[:1]), feeds)
    idle.calls = max(1, idle.calls // 4)
    gross, overheads = np.array([(real.sample(), idle.sample()) for _ in range(samples)]).T
    overhead = float(np.median(overheads))
    return np.maximum(gross - overhead, _LEAST_SHARE * overhead).tolist(), overhead


class _Clock:
    """Warms a session up, and then times it in samples that are long enough for the clock."""

    def __init__(self, session: ort.InferenceSession, feeds: list[dict[str, Any]]) -> None:
        self._session, self._feeds = session, itertools.cycle(feeds)
        self._outputs = [session.get_outputs()[0].name]
        self.calls = 1
        self.sample()  # the first call plans the memory
        end = time.perf_counter() + _WARM_UP_S
        while time.perf_counter() < end:
            self.calls = math.ceil(_SAMPLE_S / self.sample())

    def sample(self) -> float:
        run, outputs = self._session.run, self._outputs
        feeds = list(itertools.islice(self._feeds, self.calls))
        start = time.perf_counter()
        for feed in feeds:
            run(outputs, feed)
        return (time.perf_counter() - start) / self.calls


def _idle_session(name: str, batch: np.ndarray) -> ort.InferenceSession:
    from onnx import TensorProto, helper

    from lowbit_bench.export.onnx_builder import OPSET, onnx_type

    shape = ("batch", *batch.shape[1:])  # a fixed shape would be folded into a constant
    graph = helper.make_graph(
        [helper.make_node("Shape", [name], [f"{name}_shape"])],
        "idle",
        [helper.make_tensor_value_info(name, onnx_type(batch.dtype), shape)],
        [helper.make_tensor_value_info(f"{name}_shape", TensorProto.INT64, [batch.ndim])],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
    return open_session(model.SerializeToString())


def _checked(session: ort.InferenceSession, x: np.ndarray) -> np.ndarray:
    (source,) = session.get_inputs()
    dtype = np.dtype(np.uint8 if source.type == "tensor(uint8)" else np.float32)
    return check_inputs(x, tuple(source.shape[1:]), dtype)
