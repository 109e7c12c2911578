"""The sweep files that ship with the package."""

from pathlib import Path

from lowbit_bench.paths import bundled


def examples() -> dict[str, Path]:
    return {file.stem: file for file in sorted(bundled("sweeps").glob("*.py"))}
