"""Quantities as people type and read them."""

import math
import re
from datetime import datetime
from decimal import Decimal
from numbers import Real

from lowbit_bench.errors import LowbitError

_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?)\s*([^\d\s.,]*)\s*", re.I)
_SECONDS = {"ns": "1e-9", "us": "1e-6", "μs": "1e-6", "ms": "1e-3", "s": "1", "min": "60"}
_BYTES = {"b": "1", "kb": "1e3", "mb": "1e6", "gb": "1e9", "k": "1e3", "m": "1e6", "g": "1e9"}
_BYTES |= {"kib": str(2**10), "mib": str(2**20), "gib": str(2**30)}
_SAVINGS = ("filters_removed", "flops_saved")
MISSING = "-"


def parse(column: str, value: str | float) -> float:
    """`value` in the unit of `column`: seconds for `*_s`, bytes for `*_bytes`, else as it is."""
    if column.endswith("_s"):
        scales, example = _SECONDS, "a time such as 50us or 0.05 ms"
    elif column.endswith("_bytes"):
        scales, example = _BYTES, "a size such as 20kB or 20 KiB"
    else:
        scales, example = {"%": "0.01"}, "a number such as 0.97 or 97%"
    match = _QUANTITY.fullmatch(str(value))
    scale = match and {"": "1", **scales}.get(match[2].casefold())
    if not match or not scale or (column.endswith(("_s", "_bytes")) and float(match[1]) < 0):
        raise LowbitError(f"Cannot read {value!r} for {column}: give {example}.")
    number = float(Decimal(match[1]) * Decimal(scale))  # exact, so that 97.3% is 0.973
    if is_share(column) and not 0 <= number <= 1:
        raise LowbitError(f"{column} lies between 0 and 1, not at {value!r}: write 0.97 or 97%.")
    return number


def is_share(column: str) -> bool:
    return column.endswith(("accuracy", "agreement", "sparsity", "mean_iou", *_SAVINGS))


def show(column: str, value: object) -> str:
    """`value` with the unit that suits its column."""
    if not isinstance(value, Real) or isinstance(value, bool):
        return MISSING if value is None or str(value) in ("<NA>", "NaT") else str(value)
    number = float(value)
    if math.isnan(number):
        return MISSING
    if column.startswith("params_"):
        return f"{number:.0f}" if number.is_integer() else f"{number:.3g}"
    if column.endswith("_s"):
        return seconds(number)
    if column.endswith("_bytes"):
        return size(number)
    if is_share(column):
        return percent(number)
    if column == "accuracy_drop":
        return f"{number:.2f} points"
    if column == "within_bound":
        return "yes" if number else "no"
    if column == "compression":
        return f"{number:.1f}x"
    if column in ("macs", "bit_ops"):
        return _scaled(number, {"G": 1e9, "M": 1e6, "k": 1e3, "": 1}).rstrip()
    return f"{number:.0f}" if number.is_integer() else f"{number:.4g}"


def seconds(value: float) -> str:
    return _scaled(value, {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9})


def size(value: float) -> str:
    return _scaled(value, {"GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1})


def percent(value: float) -> str:
    return f"{value:.2%}"


def moment(value: datetime) -> str:
    """In the reader's time zone."""
    return f"{datetime.fromtimestamp(value.timestamp()):%Y-%m-%d %H:%M}"


def _scaled(value: float, units: dict[str, float]) -> str:
    """Three significant digits, in the largest unit that fits."""
    value = float(f"{value:.3g}")
    unit = next((name for name, scale in units.items() if abs(value) >= scale), list(units)[-1])
    return f"{value / units[unit]:g} {unit}"
