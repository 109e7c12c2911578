"""Foretells a figure of untried settings from those of tried ones, with a Gaussian process."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution

from lowbit_bench.search.space import is_number
from lowbit_bench.sweep import Params

if TYPE_CHECKING:
    from sklearn.gaussian_process.kernels import Kernel

_LEAST_TO_TUNE = 8  # trials; fewer say nothing of how smooth or noisy a figure is
_MOST_TO_TUNE = 60
_MOST_SCALES = 16  # features that get a length scale of their own


def features(settings: Sequence[Params], space: Mapping[str, BaseDistribution]) -> np.ndarray:
    """A row for each setting, within +-1/2."""
    parts = [_feature([each[name] for each in settings], d) for name, d in space.items()]
    return np.column_stack(parts) - 0.5


def _feature(values: list[Any], distribution: Any) -> np.ndarray:
    """Widths and bits multiply a model's costs, so lists of numbers are read on a log scale."""
    if isinstance(distribution, CategoricalDistribution):
        choices = distribution.choices
        if not all(map(is_number, choices)):
            return np.array([[value == choice for choice in choices] for value in values], float)
        low, high, log = min(choices), max(choices), True  # type: ignore[type-var]
    else:
        low, high = distribution.low, distribution.high
        log = distribution.log or isinstance(low, int)
    numbers = np.array([*values, low, high], float)
    numbers = np.log(numbers) if log and numbers[-2] > 0 else numbers
    return (numbers[:-2] - numbers[-2]) / (numbers[-1] - numbers[-2] or 1)


class Forecast:
    """A trend, smooth departures from it, and noise. Their sizes are tuned as the history grows."""

    def __init__(self) -> None:
        self._kernel: Kernel | None = None
        self._width = self._tuned_at = self._calls = 0

    def __call__(
        self, x: np.ndarray, y: np.ndarray, new: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and deviation of a trial at each new row."""
        # Slow to import, and the first trials need no forecast.
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.gaussian_process import GaussianProcessRegressor

        if x.shape[1] != self._width:
            self._width, self._tuned_at = x.shape[1], 0
            self._kernel = _first_kernel(self._width)
        self._calls += 1
        age = max(len(y), self._calls)  # the history is bounded, but goes on changing
        if len(y) >= _LEAST_TO_TUNE and age >= 1.4 * self._tuned_at:
            tuned = GaussianProcessRegressor(_first_kernel(self._width), normalize_y=True)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                self._kernel = tuned.fit(x[-_MOST_TO_TUNE:], y[-_MOST_TO_TUNE:]).kernel_
            self._tuned_at = age
        process = GaussianProcessRegressor(self._kernel, optimizer=None, normalize_y=True)
        return process.fit(x, y).predict(new, return_std=True)


def _first_kernel(width: int) -> "Kernel":
    """The bounds keep a few trials from making it sure of itself."""
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct, WhiteKernel

    trend = ConstantKernel(1.0, (0.05, 10)) * DotProduct(1.0, "fixed")
    scales = np.ones(width) if width <= _MOST_SCALES else 1.0
    return (
        trend
        + ConstantKernel(1.0, (0.01, 10)) * RBF(scales, (0.4, 20))
        + WhiteKernel(0.01, (1e-4, 1))
    )
