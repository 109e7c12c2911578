"""Sweep low-bit networks and measure each one as the artifact you can ship."""

from importlib import import_module
from typing import Any

# Names load on first use, so that reading results imports neither torch nor Ray.
_PACKAGES = ("data", "models", "recipes", "targets")
_HOMES = {
    "Sweep": "sweep",
    "run": "search",
    "measure": "search",
    "quantize": "models",
    "results": "analysis.queries",
    "curves": "analysis.queries",
    "layers": "analysis.queries",
    "samples": "analysis.queries",
    "to_optuna": "analysis.queries",
    "pareto": "analysis.fronts",
    "best": "analysis.choice",
    "load": "analysis.model",
    "LowbitError": "errors",
}
__all__ = [*_PACKAGES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
