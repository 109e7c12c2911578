"""Stored models as files to ship. Each format loads only when it is used."""

from typing import TYPE_CHECKING

from lowbit_bench.lazy import loader

if TYPE_CHECKING:
    from lowbit_bench.export.folder import save
    from lowbit_bench.export.formats import available, files
    from lowbit_bench.export.traced import onnx_model

_HOMES = {"available": "formats", "files": "formats", "save": "folder", "onnx_model": "traced"}
__all__ = ["available", "files", "onnx_model", "save"]
__getattr__ = loader(__name__, _HOMES)
