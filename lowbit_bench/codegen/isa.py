"""The instruction sets that we have primitives for, and how to build for each."""

from dataclasses import dataclass, replace

from lowbit_bench.errors import LowbitError


@dataclass(frozen=True)
class Isa:
    name: str
    arch: str  # x86_64, aarch64, armv7 or armv6
    flags: tuple[str, ...]  # as both gcc and clang take them
    features: frozenset[str]  # as /proc/cpuinfo names them
    primitives: str | None  # the file in c/primitives; None: plain C alone
    lanes: int  # 32-bit values in a vector
    block: int  # vectors of output channels computed together; at least 8 channels
    accumulators: dict[str, int]  # for each kind of product it has: how many fit the registers
    signed_bytes: bool = False  # whether byte products take signed activations
    count_limit: int | None = 31  # words until bit counts, kept in bytes, must be widened


def _portable(arch: str, *flags: str) -> Isa:
    accumulators = dict.fromkeys(("count", "dot", "real"), 8)
    return Isa("portable", arch, flags, frozenset(), None, 1, 8, accumulators, count_limit=None)


_AVX512 = Isa(
    name="avx512",
    arch="x86_64",
    flags=("-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512vnni", "-mavx512vpopcntdq"),
    features=frozenset({"avx512f", "avx512bw", "avx512vl", "avx512_vnni", "avx512_vpopcntdq"}),
    primitives="avx512",
    lanes=16,
    block=4,
    accumulators={"count": 16, "dot": 20, "real": 24},
    count_limit=None,
)
_AVX2 = Isa(
    name="avx2",
    arch="x86_64",
    flags=("-mavx2", "-mfma"),
    features=frozenset({"avx2", "fma"}),
    primitives="avx2",
    lanes=8,
    block=2,
    accumulators={"count": 8, "short": 8, "dot": 8, "real": 12},
)
_AVX2_VNNI = replace(
    _AVX2,
    name="avx2-vnni",
    flags=(*_AVX2.flags, "-mavxvnni"),
    features=_AVX2.features | {"avx_vnni"},
    accumulators={"count": 8, "dot": 10, "real": 12},
)
_NEON = Isa(
    name="neon",
    arch="aarch64",
    flags=("-march=armv8-a",),
    features=frozenset({"asimd"}),
    primitives="neon",
    lanes=4,
    block=4,
    accumulators={"count": 16, "short": 8, "dot": 8, "real": 20},
    signed_bytes=True,
)
_NEON_DOT = replace(
    _NEON,
    name="neon-dot",
    flags=("-march=armv8.2-a+dotprod",),
    features=frozenset({"asimd", "asimddp"}),
    accumulators={"count": 16, "dot": 20, "real": 20},
)
_NEON_32 = replace(
    _NEON,
    name="neon32",
    arch="armv7",
    flags=("-march=armv7-a", "-mfpu=neon", "-mfloat-abi=hard"),
    features=frozenset({"neon"}),
    block=2,
    accumulators={"count": 6, "short": 4, "dot": 4, "real": 8},
)

# For each architecture, the fastest first.
ISAS = (
    _AVX512,
    _AVX2_VNNI,
    _AVX2,
    _portable("x86_64"),
    _NEON_DOT,
    _NEON,
    _portable("aarch64"),
    _NEON_32,
    _portable("armv7", "-march=armv7-a", "-mfpu=vfpv3-d16", "-mfloat-abi=hard"),
    _portable("armv6", "-march=armv6", "-marm", "-mfpu=vfp", "-mfloat-abi=hard"),
)

# What `uname -m` prints. armv8l is a 64-bit core under a 32-bit system.
_MACHINES = {"arm64": "aarch64", "armv8l": "armv7", "armv7l": "armv7", "armv6l": "armv6"}


def choose(machine: str, features: frozenset[str] | None = None, name: str | None = None) -> Isa:
    """The named instruction set, or else the fastest, of those that the CPU's features allow."""
    arch = _MACHINES.get(machine, machine)
    usable = [
        isa for isa in ISAS if isa.arch == arch and (features is None or isa.features <= features)
    ]
    if not usable:
        raise LowbitError(f"There are no kernels for {machine!r}, only for x86-64 and ARM.")
    for isa in usable:
        if name in (None, isa.name):
            return isa
    names = ", ".join(isa.name for isa in usable)
    raise LowbitError(f"This {arch} CPU cannot run {name!r} kernels. It can run: {names}.")
