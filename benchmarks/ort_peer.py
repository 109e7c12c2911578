"""ONNX Runtime as the peer: PyTorch's own export, quantised by ONNX Runtime's own tools."""

import logging
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn

from lowbit_bench.targets.onnxruntime import open_session  # first: it turns telemetry off

# isort: split
from onnxruntime import InferenceSession, quantization


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, x: np.ndarray) -> None:
        self.feeds: Iterator[dict[str, np.ndarray]] = ({"x": sample[None]} for sample in x[:8])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def sessions(model: nn.Module, x: np.ndarray) -> dict[str, InferenceSession]:
    """fp32, and each form of int8 that can be the fastest. `x` is already normalised, which
    spares the peer a step that our artifacts take."""
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        names = ("fp32", "int8 QDQ", "int8 operators", "int8 dynamic")
        fp32, qdq, operators, dynamic = paths = [Path(folder, f"{name}.onnx") for name in names]
        example = (torch.from_numpy(x[:1]),)
        torch.onnx.export(model, example, fp32, input_names=["x"], dynamo=False)
        fused = Path(folder, "fused.onnx")
        quantization.quant_pre_process(fp32, fused)
        # Unsigned activations with signed weights is its fast path on x86.
        types = {
            "activation_type": quantization.QuantType.QUInt8,
            "weight_type": quantization.QuantType.QInt8,
        }
        formats = {qdq: quantization.QuantFormat.QDQ, operators: quantization.QuantFormat.QOperator}
        for path, form in formats.items():
            quantization.quantize_static(fused, path, _Samples(x), quant_format=form, **types)
        quantization.quantize_dynamic(fused, dynamic, op_types_to_quantize=["MatMul", "Gemm"])
        return {path.stem: open_session(path.read_bytes()) for path in paths}
