"""Reading boards from their text. The samples follow the formats of Linux's /proc and /sys."""

import struct

import pytest

from lowbit_bench.targets.ssh.hardware import Hardware, State, conditions
from lowbit_bench.targets.ssh.remote import parse

CPUS = "/sys/devices/system/cpu"
COMMON = "system:Linux 6.6.31\n/proc/meminfo:MemTotal:        3884000 kB\n"
PI_4 = f"""machine:aarch64
model:Raspberry Pi 4 Model B Rev 1.5
/proc/cpuinfo:CPU part\t: 0xd08
{CPUS}/cpu3/cpufreq/cpuinfo_max_freq:1800000
{CPUS}/cpu3/cpufreq/scaling_governor:ondemand
"""
X86_GUEST = "machine:x86_64\nmodel:\n/sys/class/dmi/id/sys_vendor:QEMU\n"
CLOCKS = "/sys/devices/system/clocksource/clocksource0/available_clocksource"
CALM = f"""{CPUS}/cpu10/cpufreq/scaling_cur_freq:1800000
{CPUS}/cpu9/cpufreq/scaling_cur_freq:600000
{CPUS}/cpu10/cpufreq/scaling_max_freq:1800000
{CPUS}/cpu10/cpufreq/scaling_governor:ondemand
/proc/loadavg:0.52 0.20 0.10 1/140 913
/sys/class/thermal/thermal_zone0/temp:48686
/sys/class/thermal/cooling_device0/type:pwm-fan
/sys/class/thermal/cooling_device0/cur_state:2
/sys/class/thermal/cooling_device1/type:cpufreq-cpu0
/sys/class/thermal/cooling_device1/cur_state:0
throttled:50000
"""


def hardware(survey, threads=1):
    helper = f"Threads:\t{threads}\n\0".encode() + struct.pack("<4Q", 16, 0b11, 0, 0)
    return Hardware.read(parse((COMMON + survey).encode()), helper)


def judged(text, samples_s=(1, 1, 1.05)):
    state = State.read(parse(text.encode()))
    return conditions("aarch64", state, state, list(samples_s))


def test_a_raspberry_pi():
    found = hardware(PI_4)
    assert found.device == "Raspberry Pi 4 Model B Rev 1.5 (0xd08) at 1800 MHz"
    assert found.features == {"asimd"} and found.scales_frequency and not found.emulated
    assert "\x1b" not in hardware(PI_4.replace("Rev", "\x1b[2J")).device


@pytest.mark.parametrize(
    ("survey", "threads", "emulated"),
    [
        (PI_4, 2, True),
        ("machine:aarch64\nmodel:linux,dummy-virt\n", 1, True),
        (f"{X86_GUEST}{CLOCKS}:tsc hpet acpi_pm\n", 1, True),
        (f"{X86_GUEST}{CLOCKS}:kvm-clock tsc\n", 1, False),
    ],
)
def test_emulators_are_found(survey, threads, emulated):
    assert hardware(survey, threads).emulated == emulated


def test_a_calm_board_with_a_running_fan_and_past_throttling():
    assert judged(CALM) == {
        "governor": "ondemand",
        "frequency_hz": 1_800_000_000,
        "temperature_c": 48.686,
        "throttling": [],
        "disturbances": [],
    }


def test_a_board_that_shows_nothing():
    assert not any(judged("/proc/loadavg:0 0 0 1/50 99\nthrottled:VCHI failed").values())


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("throttled:50000", "throttled:0x50001", "under-voltage"),
        ("device1/cur_state:0", "device1/cur_state:1", "slowed down to cool"),
        ("cur_freq:1800000", "cur_freq:1000000", "below full frequency"),
        ("1/140", "3/140", "other programs were running"),
    ],
)
def test_disturbances(old, new, reason):
    assert judged(CALM.replace(old, new))["disturbances"] == [reason]


def test_uneven_samples():
    assert judged(CALM, [1] * 8 + [2] * 2)["disturbances"] == ["uneven samples"]
