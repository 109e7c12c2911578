"""Makes Concrete's own Python environment, which cannot share ours: it needs NumPy 1.

This file also runs on remote servers, so it needs nothing but the standard library.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

REQUIREMENTS = ["concrete-python==2.11.0", "numpy==1.26.4", "setuptools==80.10.2", "torch==2.13.0"]
MINOR_VERSIONS = (12, 11, 10)  # of Python 3; those that all the requirements have wheels for


def python_in(cache: Path) -> Path:
    name = hashlib.sha256(" ".join(REQUIREMENTS).encode()).hexdigest()[:12]
    return cache / f"env-{name}" / "bin" / "python"


def is_ready(cache: Path) -> bool:
    return python_in(cache).exists() and python_in(cache).with_name("ready").exists()


def ensure(cache: Path) -> Path:
    """The environment's Python. An installation that was cut off is made again."""
    if not shutil.which("ld"):
        raise RuntimeError("Concrete needs the linker `ld`. Install binutils.")
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "env.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_ready(cache):
            install(python_in(cache).parents[1], REQUIREMENTS)
            python_in(cache).with_name("ready").touch()
    return python_in(cache)


def install(folder: Path, requirements: list[str]) -> None:
    """A new virtual environment, with pip's progress on stderr."""
    print(f"Installing {requirements[0]} in {folder}. This happens once.", file=sys.stderr)
    for command in (
        [_base_python(), "-m", "venv", "--clear", str(folder)],
        [str(folder / "bin" / "python"), "-I", "-m", "pip", "install", *requirements],
    ):
        if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=2).returncode:
            raise RuntimeError(f"Could not install {requirements[0]}; the output above says why.")


def _base_python() -> str:
    if sys.version_info.minor in MINOR_VERSIONS:
        return sys.executable
    for minor in MINOR_VERSIONS:
        if found := shutil.which(f"python3.{minor}"):
            return found
    raise RuntimeError("Concrete needs Python 3.10, 3.11 or 3.12. Put one on the PATH.")


if __name__ == "__main__":
    root = os.environ.get("LOWBIT_BENCH_CACHE") or "~/.cache/lowbit-bench"
    try:
        print(ensure(Path(root).expanduser() / "fhe"))
    except RuntimeError as error:
        sys.exit(str(error))
