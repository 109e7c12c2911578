"""Builds runners with the clang and lld inside the `ziglang` wheel, so no compiler is needed."""

import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import ziglang

from lowbit_bench.codegen.isa import Isa
from lowbit_bench.errors import LowbitError
from lowbit_bench.paths import cache_dir, trim

_HOME = Path(ziglang.__file__).parent
_TRIPLES = {"armv7": "armv7a-linux-gnueabihf", "armv6": "armv6-linux-gnueabihf"}
_KEPT_RUNNERS = 500  # about 50 kB each


def compiler() -> str:
    return f"clang of ziglang {version('ziglang')}"


def flags(isa: Isa) -> list[str]:
    """The flags that decide the kernels' speed. Exports ship the same ones."""
    return ["-std=c99", "-O2", *isa.flags]


def clang(isa: Isa, *arguments: str | Path) -> None:
    """Compiles for Linux on the instruction set, with no C library."""
    triple = _TRIPLES.get(isa.arch, f"{isa.arch}-linux-gnu")
    bare = ["-ffreestanding", "-nostdinc", "-fno-stack-protector", "-fno-pic"]
    _zig(["clang", "-target", triple, *flags(isa), *bare, "-I", _HOME / "lib/include", *arguments])


def build(source: str, isa: Isa) -> Path:
    """A static Linux executable, built once for each source."""
    key = sha256(f"{compiler()} {isa.arch} {flags(isa)} {source}".encode()).hexdigest()[:32]
    folder = cache_dir("runners")
    executable = folder / key
    if not executable.exists():
        with tempfile.TemporaryDirectory(dir=cache_dir("build")) as scratch:
            code, compiled, linked = (Path(scratch, name) for name in ("r.c", "r.o", "r"))
            code.write_text(source)
            clang(isa, "-c", code, "-o", compiled)
            _zig(["ld.lld", "-static", "--strip-debug", compiled, "-o", linked])
            linked.replace(executable)
        _evict(folder)
        trim(cache_dir("build"))  # what killed builds have left
    executable.touch()
    return executable


def _zig(arguments: Sequence[str | Path]) -> None:
    done = subprocess.run([_HOME / "zig", *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise LowbitError(f"The generated C did not build:\n{done.stderr[:2000]}")


def _evict(folder: Path) -> None:
    """Removes the runners that were used longest ago."""
    with suppress(FileNotFoundError):  # another process is doing the same
        by_age = sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime)
        for path in by_age[:-_KEPT_RUNNERS]:
            path.unlink()
