"""The packed model: safetensors, with the graph as JSON in its metadata. Nothing in it runs."""

import hashlib
import json

import numpy as np
import safetensors.numpy
from pydantic import ValidationError
from safetensors import SafetensorError

from lowbit_bench.errors import LowbitError
from lowbit_bench.graph.graph import Graph
from lowbit_bench.graph.ops import Grid

FORMAT = 1
_KEY = "lowbit_bench"


def pack(graph: Graph) -> bytes:
    """Equal graphs give equal bytes. Integer weights take only their bit-width."""
    description = graph.model_dump()
    tensors = {}
    for position, node in enumerate(description["nodes"]):
        if node.get("weight_grid"):
            node["weight_shape"] = node["weight"].shape
            node["weight"] = _pack_bits(node["weight"], Grid(*node["weight_grid"]))
        for field in [name for name, value in node.items() if isinstance(value, np.ndarray)]:
            tensors[f"{position}.{field}"] = np.ascontiguousarray(node.pop(field))
    checksum = _checksum(description, tensors)
    text = json.dumps({"format": FORMAT, "graph": description, "sha256": checksum})
    return safetensors.numpy.save(tensors, metadata={_KEY: text})


def unpack(data: bytes) -> Graph:
    """The graph, fully checked, so that a damaged file never reaches native code."""
    try:
        tensors = safetensors.numpy.load(data)
        # safetensors reads metadata only from a path; its header is a length and then JSON.
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        content = json.loads(header["__metadata__"][_KEY])
        if content["format"] != FORMAT:
            raise LowbitError("This model was packed by a newer lowbit-bench. Upgrade to open it.")
        if content["sha256"] != _checksum(content["graph"], tensors):
            raise ValueError("its checksum does not match")
        nodes = content["graph"]["nodes"]
        for name, tensor in tensors.items():
            position, field = name.split(".")
            nodes[int(position)][field] = tensor
        for node in nodes:
            if node.get("weight_grid"):
                codes = _unpack_bits(node["weight"], Grid(*node["weight_grid"]))
                shape = node.pop("weight_shape")
                node["weight"] = codes[: np.prod(shape)].reshape(shape)
        return Graph.model_validate(content["graph"])
    except ValidationError as error:
        raise LowbitError(f"The packed model is damaged: {error.errors()[0]['msg']}") from None
    except (
        SafetensorError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError
    ) as error:  # fmt: skip
        raise LowbitError(f"The packed model is damaged: {error}") from None


def _checksum(description: object, tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(description).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode() + tensor.tobytes())
    return digest.hexdigest()


def _pack_bits(weight: np.ndarray, grid: Grid) -> np.ndarray:
    """One row of bytes for each bit of the weights' positions on their grid."""
    codes = ((weight.ravel().astype(np.int16) - grid.low) // grid.step).astype(np.uint8)
    return np.stack([np.packbits(codes >> bit & 1) for bit in range(grid.bits)])


def _unpack_bits(planes: np.ndarray, grid: Grid) -> np.ndarray:
    if len(planes) != grid.bits:
        raise ValueError("weights do not match their bit-width")
    codes = np.zeros(planes.shape[1] * 8, np.uint8)
    for bit, plane in enumerate(planes):
        codes |= np.unpackbits(plane) << bit
    return (codes.astype(np.int16) * grid.step + grid.low).astype(np.int8)
