"""Stored models as files to ship. Each format loads only when it is used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lowbit_bench.export.folder import save
    from lowbit_bench.export.formats import available, files
    from lowbit_bench.export.traced import onnx_model

_HOMES = {"available": "formats", "files": "formats", "save": "folder", "onnx_model": "traced"}
__all__ = ["available", "files", "onnx_model", "save"]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
