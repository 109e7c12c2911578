"""A model that has no integer graph, kept as ONNX. Only the `onnxruntime` target runs it."""

from dataclasses import dataclass

from lowbit_bench.graph.graph import Graph


@dataclass(frozen=True)
class OnnxModel:
    data: bytes  # takes a batch of raw samples, gives class scores


Artifact = Graph | OnnxModel
