"""Sweep low-bit networks and measure each one as the artifact you can ship."""

from lowbit_bench.lazy import loader

# Names load on first use, so that reading results imports neither torch nor Ray.
_HOMES = {
    **dict.fromkeys(("data", "models", "recipes", "targets"), ""),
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
__all__ = [*_HOMES]
__getattr__ = loader(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
