"""What a board is, and how it was doing during a timing, from the text that it shows."""

import re
import struct
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lowbit_bench.codegen.isa import choose
from lowbit_bench.targets import host
from lowbit_bench.targets.ssh.connection import tail

_AT_HWCAP = 16
_HWCAP_BITS = {"aarch64": {"asimd": 1, "asimddp": 20}, "armv7": {"neon": 12}, "armv6": {}}
# The low bits of a Raspberry Pi's get_throttled; the high ones only tell of the past.
_PI_FLAGS = ("under-voltage", "frequency capped", "throttled", "soft temperature limit")
_SCALING_GOVERNORS = ("ondemand", "conservative", "schedutil", "interactive")


@dataclass(frozen=True)
class Hardware:
    device: str
    arch: str
    features: frozenset[str]
    emulated: bool
    memory_bytes: int
    system: str
    scales_frequency: bool

    @classmethod
    def read(cls, survey: dict[str, str], helper_output: bytes) -> Self:
        status, _, auxv = helper_output.partition(b"\0")
        arch = choose(survey["machine"]).arch
        cpuinfo = host.parse_cpuinfo(survey.get("/proc/cpuinfo", ""))
        device = tail(
            host.cpu_name(cpuinfo | {"Model": survey["model"] or cpuinfo.get("Model", "")})
        )
        if top_hz := _hertz(survey, "cpuinfo_max_freq"):
            device += f" at {top_hz // 10**6} MHz"
        # The helper starts no thread, so a second one is an emulator's.
        translated = not re.search(rb"^Threads:\s+1$", status, re.MULTILINE)
        emulated = translated or _is_qemu_machine(survey, cpuinfo)
        return cls(
            device=f"emulated {arch} on {device}" if emulated else device,
            arch=arch,
            features=host.cpu_features(cpuinfo) if arch == "x86_64" else _arm_features(arch, auxv),
            emulated=emulated,
            memory_bytes=1024 * int(survey["/proc/meminfo"].split()[1]),
            system=tail(survey["system"]),
            scales_frequency=_of_last_core(survey, "scaling_governor") in _SCALING_GOVERNORS,
        )


@dataclass(frozen=True)
class State:
    """Of the last core, where the runner times. None: the board does not show it."""

    governor: str | None
    frequency_hz: int | None
    frequency_limit_hz: int | None
    temperature_c: float | None
    throttling: tuple[str, ...]
    other_tasks: int  # that are running, not waiting

    @classmethod
    def read(cls, shown: dict[str, str]) -> Self:
        millidegrees = [int(t) for name, t in shown.items() if name.endswith("/temp") and t]
        flags = int(text, 16) if re.fullmatch(r"(0x)?[\da-f]+", text := shown["throttled"]) else 0
        throttling = [name for bit, name in enumerate(_PI_FLAGS) if flags >> bit & 1]
        slowers = [n for n, text in shown.items() if n.endswith("/type") and "cpufreq" in text]
        if any(shown.get(name.removesuffix("type") + "cur_state", "0") != "0" for name in slowers):
            throttling.append("slowed down to cool")
        return cls(
            governor=_of_last_core(shown, "scaling_governor"),
            frequency_hz=_hertz(shown, "scaling_cur_freq"),
            frequency_limit_hz=_hertz(shown, "scaling_max_freq"),
            temperature_c=max(millidegrees) / 1000 if millidegrees else None,
            throttling=tuple(throttling),
            other_tasks=int(shown["/proc/loadavg"].split()[3].partition("/")[0]) - 1,
        )


def conditions(arch: str, before: State, after: State, samples_s: list[float]) -> dict[str, Any]:
    """For a record's details. "disturbances" lists the reasons to doubt the timing."""
    throttling = sorted({*before.throttling, *after.throttling})
    doubts = list(throttling)
    # On x86 the limit is a turbo frequency, which is seldom reached.
    below = (after.frequency_hz or np.inf) < 0.9 * (after.frequency_limit_hz or 0)
    if after.governor in _SCALING_GOVERNORS and below and arch != "x86_64":
        doubts.append("below full frequency")
    if min(before.other_tasks, after.other_tasks) > 0:
        doubts.append("other programs were running")
    if np.percentile(samples_s, 90) > 1.2 * np.median(samples_s):
        doubts.append("uneven samples")
    return {
        "governor": after.governor,
        "frequency_hz": after.frequency_hz,
        "temperature_c": after.temperature_c,
        "throttling": throttling,
        "disturbances": doubts,
    }


def _arm_features(arch: str, auxv: bytes) -> frozenset[str]:
    """From what the kernel tells a program, as /proc/cpuinfo under an emulator is its host's."""
    values = dict(struct.iter_unpack("<2Q" if arch == "aarch64" else "<2I", auxv))
    hwcap = values.get(_AT_HWCAP, 0)
    return frozenset(name for name, bit in _HWCAP_BITS[arch].items() if hwcap >> bit & 1)


def _is_qemu_machine(survey: dict[str, str], cpuinfo: dict[str, str]) -> bool:
    if "kvm-clock" in _of_name(survey, "available_clocksource"):
        return False  # an x86 virtual machine on a real CPU
    names = [survey["model"], _of_name(survey, "sys_vendor"), *cpuinfo.values()]
    return any(re.search("QEMU|dummy-virt|Versatile", name) for name in names)


def _of_name(shown: dict[str, str], file: str) -> str:
    return next((text for name, text in shown.items() if name.endswith(f"/{file}")), "")


def _of_last_core(shown: dict[str, str], file: str) -> str | None:
    paths = [name for name in shown if name.endswith(f"/cpufreq/{file}")]
    return shown[max(paths, key=lambda path: (len(path), path))] if paths else None


def _hertz(shown: dict[str, str], file: str) -> int | None:
    kilohertz = _of_last_core(shown, file)
    return 1000 * int(kilohertz) if kilohertz and kilohertz.isdecimal() else None
