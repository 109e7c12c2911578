"""Boards made of a real OpenSSH server, BusyBox and qemu-user."""

import platform
import shutil
import time

import pytest

from lowbit_bench.targets.ssh import SSH
from tests.servers.sshd import sshd, write_script  # noqa: F401

# All that a board needs, as docs/targets.md lists it.
TOOLS = "sh cat chmod df env grep ls mkdir mv rm tail tr uname wc"
# What `uname -m` prints on a board with that core, and the emulator for it.
CORES = {
    "cortex-a72": ("aarch64", "qemu-aarch64"),
    "cortex-a76": ("aarch64", "qemu-aarch64"),
    "cortex-a8": ("armv7l", "qemu-arm"),
    "arm1176": ("armv6l", "qemu-arm"),
}


def need(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def ours(board):
    return [*board.tmp.iterdir(), *board.home.iterdir()]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def new_board(sshd, tmp_path_factory):  # noqa: F811
    """Starts a board with an ARM core, or with this machine's. Programs there start through `env`,
    so a stand-in for it does what binfmt_misc would: it hands them to the emulator.

    `board.before(tool, code)` runs shell code, in which $real is the tool, ahead of each use.
    """

    def start(core=None, **options):
        tools, busybox = tmp_path_factory.mktemp("tools"), need("busybox")
        for name in TOOLS.split():
            (tools / name).symlink_to(busybox)
        machine, emulator = CORES[core] if core else (platform.machine(), None)
        real = {"env": f"{busybox} env -i {need(emulator)} -cpu {core}"} if core else {}

        def before(tool, code):
            shift = "shift" if tool in real else ""  # env's own -i
            command = real.get(tool, f"{busybox} {tool}")
            write_script(tools / tool, f'real="{command}"\n{code}\n{shift}\nexec $real "$@"')

        board = sshd.start(PATH=tools, **options)
        board.before, board.busybox = before, busybox
        before("env", "")
        before("uname", f'[ "$1" = -m ] && echo {machine} && exit')
        # This machine's shared folders are not the test's to use.
        board.own_places = "case $2 in /dev/shm|/var/tmp) exit 1;; esac"
        before("df", board.own_places)
        return board

    return start


@pytest.fixture
def connect(sshd):  # noqa: F811
    """`SSH`, closed when the test ends."""
    targets = []

    def make(*arguments, **options):
        targets.append(SSH(*arguments, **options))
        return targets[-1]

    yield make
    for target in targets:
        target.close()
