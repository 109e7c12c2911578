"""This machine as a device: what it is, and one timing at a time on it."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from lowbit_bench.paths import cache_dir


def parse_cpuinfo(text: str) -> dict[str, str]:
    """Linux's /proc/cpuinfo, with the last core's value for each key."""
    pairs = (line.partition(":") for line in text.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs if value}


def cpu_features(cpuinfo: dict[str, str]) -> frozenset[str]:
    return frozenset((cpuinfo.get("flags") or cpuinfo.get("Features", "")).split())


def cpu_name(cpuinfo: dict[str, str]) -> str:
    """Virtual machines and ARM cores give vague names, so the model's numbers are part of it."""
    name = cpuinfo.get("Model") or cpuinfo.get("model name") or "CPU"
    numbers = [cpuinfo[key] for key in ("cpu family", "model", "CPU part") if key in cpuinfo]
    return f"{name} ({'/'.join(numbers)})" if numbers else name


@cache
def cpuinfo() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    return parse_cpuinfo(path.read_text()) if path.exists() else {"Model": platform.machine()}


def device_name() -> str:
    return cpu_name(cpuinfo())


def describe() -> dict[str, Any]:
    """The hardware and its state now, for a record's provenance."""
    return {
        "cpu": device_name(),
        "cores": os.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
        "platform": platform.platform(),
        "load": os.getloadavg()[0],
    }


@contextmanager
def timing_slot() -> Iterator[None]:
    """Waits for other timings here, and pins this thread (and what it starts) to one core."""
    with FileLock(cache_dir("locks") / f"timing-{platform.node()}"):
        if not hasattr(os, "sched_setaffinity"):  # macOS cannot pin
            yield
            return
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {max(allowed)})
        try:
            yield
        finally:
            os.sched_setaffinity(0, allowed)
