"""Places to run and measure an artifact. Each class loads on first use."""

import inspect
from collections.abc import Mapping
from typing import Any

from lowbit_bench.errors import LowbitError
from lowbit_bench.lazy import loader
from lowbit_bench.targets.base import Target

_HOMES = {
    "CPU": "cpu",
    "CUDA": "cuda",
    "FHE": "fhe",
    "OnnxRuntime": "onnxruntime",
    "QEMU": "qemu",
    "SSH": "ssh",
}
_PLAIN = {"cpu": "CPU", "onnxruntime": "OnnxRuntime", "cuda": "CUDA", "fhe": "FHE"}
NAMES = "cpu, onnxruntime, cuda, ssh://user@host, qemu:aarch64, qemu:armv7, fhe, fhe+ssh://host"
__all__ = ["Target", "resolve", *_HOMES]
__getattr__ = loader(__name__, _HOMES)


def resolve(target: str | Target, options: Mapping[str, Any] | None = None) -> Target:
    """The target of that name. `options` are those of `Target.options`."""
    if isinstance(target, Target):
        return target
    class_name, *arguments = _parse(target)
    kind = __getattr__(class_name)
    named = inspect.signature(kind).bind_partial(*arguments).arguments
    return kind(*arguments, **{k: v for k, v in (options or {}).items() if k not in named})


def _parse(name: object) -> tuple[str, ...]:
    """A class's name and its argument."""
    if not isinstance(name, str):
        raise LowbitError(f"A target is a name or an instance from lb.targets, not {name!r}.")
    if name in _PLAIN:
        return (_PLAIN[name],)
    if name.startswith("ssh://"):
        return "SSH", name
    if name.startswith("fhe+ssh://"):
        return "FHE", name.removeprefix("fhe+")
    kind, _, variant = name.partition(":")
    if kind in ("cpu", "qemu") and variant:
        return kind.upper(), variant
    shown = f"...@{name.rpartition('@')[2]}" if "@" in name else name  # it may hold a password
    raise LowbitError(f"Unknown target {shown!r}. Choose from: {NAMES}.")


def __dir__() -> list[str]:
    return __all__
