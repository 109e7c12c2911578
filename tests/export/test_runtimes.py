"""The `onnxruntime` and `cuda` targets."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lowbit_bench.errors import Infeasible, LowbitError, TargetUnavailable, Unsupported
from lowbit_bench.export.onnx import to_onnx
from lowbit_bench.graph.onnx_model import OnnxModel
from lowbit_bench.targets.cuda import CUDA
from lowbit_bench.targets.cuda_network import Network
from lowbit_bench.targets.onnxruntime import OnnxRuntime
from tests.export.graph_cases import EDGES, assert_runs_like_the_reference
from tests.graphs import random_graph, random_inputs

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
GRAPH = EDGES["dense sums past 2^24"]
X = random_inputs(GRAPH, 50)


def test_onnxruntime_records_what_it_took_off():
    (timing,) = OnnxRuntime().time(GRAPH, X)
    assert (timing.runtime, timing.batch) == ("onnxruntime", 1)
    assert timing.size_bytes == to_onnx(GRAPH).ByteSize()
    assert len(timing.samples_s) == 20
    assert min(*timing.samples_s, timing.details["call_overhead_s"]) > 0


def test_onnxruntime_refuses_a_damaged_model():
    with pytest.raises(Unsupported, match="cannot load"):
        OnnxRuntime().scores(OnnxModel(b"not a model"), X)


@pytest.mark.parametrize("target", [OnnxRuntime(), CUDA(device="cpu")])
def test_inputs_are_checked(target):
    assert target.scores(GRAPH, X[:0]).shape == (0, 4)
    with pytest.raises(LowbitError, match="raw bytes"):
        target.scores(GRAPH, X / 255)
    with pytest.raises(LowbitError, match="shape"):
        target.scores(GRAPH, X[0].ravel())


@pytest.mark.parametrize("device", DEVICES)
@settings(derandomize=True, deadline=None, max_examples=200)
@given(seed=st.integers(0, 10**6), floats=st.booleans(), dense=st.booleans())
def test_cuda_runs_like_the_reference(device, seed, floats, dense):
    graph = random_graph(seed, floats, dense)
    assert_runs_like_the_reference(lambda x: CUDA(device=device).scores(graph, x), graph, floats)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", EDGES)
def test_cuda_is_exact_at_the_edges(device, case):
    graph = EDGES[case]
    assert_runs_like_the_reference(lambda x: CUDA(device=device).scores(graph, x), graph)


def test_products_keep_to_the_gpus_rules_which_the_cpu_does_not_enforce(monkeypatch):
    product, seen = torch._int_mm, []

    def watched(left, right):
        aligned = all(size % 8 == 0 for size in right.shape) and len(left) > 16
        seen.append(aligned and left.is_contiguous() and right.t().is_contiguous())
        return product(left, right)

    monkeypatch.setattr(torch, "_int_mm", watched)
    for graph in map(random_graph, range(20)):
        CUDA(device="cpu").scores(graph, random_inputs(graph, 1))
    assert set(seen) == {True}


def test_a_call_reads_no_value_and_stays_on_its_device():
    """A CUDA graph allows neither. Meta tensors hold no values, so either one would raise."""
    for graph in [random_graph(seed, floats=seed % 4 == 0) for seed in range(12)]:
        raw = torch.tensor(random_inputs(graph, 2), device="meta")
        assert Network(graph, raw.device)(raw).shape == (2, *graph.output_shape)


@pytest.mark.parametrize("device", DEVICES)
def test_cuda_checks_itself_and_times_two_batch_sizes(device):
    target = CUDA(batch=64, device=device)
    assert "equal the reference" in target.prepare()
    timings = target.time(GRAPH, X)
    assert [(t.batch, t.emulated) for t in timings] == [(1, device == "cpu"), (64, device == "cpu")]
    assert all(np.min(timing.samples_s) > 0 for timing in timings)


def test_the_check_notices_wrong_products(monkeypatch):
    product = torch._int_mm
    monkeypatch.setattr(torch, "_int_mm", lambda left, right: product(left, right) + 1)
    with pytest.raises(LowbitError, match="does not give the reference's results"):
        CUDA(device="cpu").prepare()


def test_running_out_of_memory_is_infeasible(monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch, "_int_mm", exhausted)
    with pytest.raises(Infeasible, match="out of memory"):
        CUDA(device="cpu").time(GRAPH, X)


def test_a_missing_gpu_is_named():
    with pytest.raises(TargetUnavailable, match="CUDA"):
        CUDA(device="cuda:99").prepare()
