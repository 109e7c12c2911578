"""The ssh:// and qemu: targets, called directly."""

import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from lowbit_bench.codegen.runner import Runner
from lowbit_bench.errors import LowbitError, TargetUnavailable
from lowbit_bench.graph import reference
from lowbit_bench.targets import host
from lowbit_bench.targets.cpu import CPU
from lowbit_bench.targets.qemu import QEMU
from lowbit_bench.targets.ssh import SSH
from lowbit_bench.targets.ssh.connection import Refused
from tests.boards.conftest import need, ours, wait_until
from tests.graphs import random_graph, random_inputs

MLP, CNN = random_graph(3, dense=True), random_graph(2)


def check(target, graph=CNN, samples=8, seed=0):
    x = random_inputs(graph, samples, seed)
    assert np.array_equal(target.scores(graph, x), reference.run(graph, x))


def timed(target):
    (timing,) = target.time(CNN, random_inputs(CNN, 8))
    return timing


def free_space(board, kilobytes):
    board.before("df", f"{board.own_places}\necho disk 0 0 {kilobytes} 0% /; exit")


def stall(board, tmp_path):
    """Makes runners wait, with the board locked, for as long as the returned file exists."""
    (gate := tmp_path / "gate").touch()
    wait = f"echo >>{gate}; while [ -e {gate} ]; do {board.busybox} sleep 0.02; done"
    board.before("env", f"if [ -p /dev/stdin ] && [ -e {gate} ]; then {wait}; fi")
    return gate


@pytest.mark.parametrize(
    ("core", "arch", "kernels"),
    [
        ("cortex-a72", "aarch64", "neon"),
        ("cortex-a76", "aarch64", "neon-dot"),
        ("cortex-a8", "armv7", "neon32"),
        ("arm1176", "armv6", "portable"),
    ],
)
def test_arm_boards_are_recognised_exact_and_marked_emulated(
    new_board, connect, core, arch, kernels
):
    board = new_board(core)
    target = connect(board.url)
    assert f"{kernels} kernels" in target.prepare()
    check(target, MLP)
    check(target, CNN)
    timing = timed(target)
    assert timing.emulated and timing.device.startswith(f"emulated {arch}")
    assert (timing.runtime, timing.details["arch"]) == (f"c-{kernels}", arch)
    target.close()
    assert not ours(board) and board.logins == 1


def test_a_real_cpu_is_not_marked_emulated(new_board, connect):
    target = connect(f"ssh://{new_board().alias}")
    check(target)
    timing = timed(pickle.loads(pickle.dumps(target)))
    assert not timing.emulated and timing.device.startswith(host.device_name())
    assert target.isa == CPU().isa and len(timing.samples_s) >= 5


def test_each_file_is_sent_once(new_board, connect, tmp_path):
    board = new_board()
    board.before("mv", f'echo "$2" >>{tmp_path}/sent')
    target = connect(board.url)
    for _ in range(2):
        check(target)
        timed(target)
    sent = (tmp_path / "sent").read_text().split()
    assert len(sent) == len(set(sent)) == 5  # helper, runner, weights, and two sets of samples


def test_a_throttled_board_is_timed_again_and_flagged(new_board, connect, tmp_path):
    board = new_board()
    board.before("vcgencmd", f"echo >>{tmp_path}/asked; echo throttled=0x50005; exit")
    timing = timed(connect(board.url))
    assert timing.columns["disturbed"] and len((tmp_path / "asked").read_text()) == 2 * 3
    assert timing.details["throttling"] == ["throttled", "under-voltage"]


def test_a_scaling_governor_gets_time_to_speed_up(new_board, connect):
    board = new_board()
    board.before("grep", "echo /sys/devices/system/cpu/cpu9999/cpufreq/scaling_governor:ondemand")
    assert timed(target := connect(board.url)).details["governor"] == "ondemand"
    (request,) = board.tmp.glob("*/request")
    assert Runner(target.program(CNN)).timing_request(0.3).startswith(request.read_bytes())


def test_a_folder_where_nothing_may_run_is_passed_over(new_board, connect):
    board = new_board()
    board.before("env", f"case $PWD in {board.tmp}/*) echo Permission denied >&2; exit 126;; esac")
    target = connect(board.url)
    check(target)
    assert [path.parent for path in ours(board)] == [board.home]
    target.close()
    board.before("env", "echo Permission denied >&2; exit 126")
    with pytest.raises(TargetUnavailable, match=r"no folder where programs may run.*denied"):
        target.prepare()
    assert not ours(board)


def test_more_data_than_fits_goes_through_in_pieces(new_board, connect, tmp_path):
    board = new_board()
    free_space(board, 300)
    board.before("mv", f"{board.busybox} cat * | wc -c >>{tmp_path}/used")
    target = connect(board.url)
    check(target, samples=400_000 // CPU().program(CNN).input_bytes)
    check(target, MLP)
    assert max(map(int, (tmp_path / "used").read_text().split())) < 300 * 1024
    target.close()
    free_space(board, 20)
    with pytest.raises(TargetUnavailable, match="free, and this model needs"):
        check(target)


def test_half_an_upload_is_never_used(new_board, connect):
    board = new_board()
    target = connect(board.url)
    check(target)
    board.before("cat", f"case $PWD in {board.tmp}/*) exec {board.busybox} head -c 100;; esac")
    with pytest.raises(TargetUnavailable, match="Could not write"):
        check(target, seed=1)
    board.before("cat", "")
    check(target, seed=1)


def test_a_crash_of_the_runner_is_no_outage(new_board, connect):
    board = new_board()
    board.before("env", "[ -p /dev/stdin ] && kill -ILL $$")
    with pytest.raises(LowbitError, match=r"crashed.*SIGILL") as error:
        check(connect(board.url))
    assert not isinstance(error.value, TargetUnavailable)


def test_after_a_power_cut_the_lock_is_free_and_only_our_leftovers_go(new_board, connect, tmp_path):
    board = new_board()
    gate = stall(board, tmp_path)
    theirs = [board.tmp / name for name in ("lowbit-bench.db.1", ".lowbit-bench-scratch.x.1")]
    for path in theirs:
        path.touch()
    target = connect(board.url)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(check, target)
        wait_until(gate.read_text)
        board.kill()
        assert isinstance(running.exception(), TargetUnavailable)
    (left,) = set(ours(board)) - set(theirs)
    wait_until(lambda: not psutil.pid_exists(int(left.suffix[1:])))
    gate.unlink()
    board.start()
    target.close()  # so that the next use is like another sweep's
    check(target)
    target.close()
    assert sorted(ours(board)) == sorted(theirs)


def test_two_sweeps_take_turns_and_a_killed_one_leaves_nothing(new_board, connect, tmp_path):
    board = new_board()
    gate = stall(board, tmp_path)
    code = "import sys; from tests.boards.test_board import *; timed(SSH(sys.argv[1]))"
    target = connect(f"ssh://{board.alias}")
    with subprocess.Popen([sys.executable, "-c", code, board.url]) as other:
        try:
            wait_until(gate.read_text)
            with ThreadPoolExecutor() as threads:
                waiting = threads.submit(timed, target)
                wait_until(lambda: len(list(board.tmp.glob("*/request"))) == 2)
                time.sleep(0.3)  # in which, without the lock, its runner would start
                started = len(gate.read_text())
                other.kill()
                gate.unlink()
                assert started == 1 and waiting.result().samples_s
        finally:
            other.kill()
    target.close()
    wait_until(lambda: not ours(board))


def test_closing_ends_the_work_under_way(new_board, connect, tmp_path):
    board = new_board()
    gate, target = stall(board, tmp_path), connect(board.url)
    with ThreadPoolExecutor() as threads:
        running = [threads.submit(timed, target)]
        wait_until(gate.read_text)
        target.close()
        assert isinstance(running[0].exception(), TargetUnavailable)
    gate.unlink()
    assert not ours(board)


def test_a_pool_shares_the_work_and_outlives_a_board(new_board, connect, tmp_path):
    first, second = new_board(), new_board()
    gate = stall(first, tmp_path)
    target = connect([first.url, second.url])
    assert target.concurrency == 2 and SSH(target.name).addresses == [first.url, second.url]
    target.prepare()
    with ThreadPoolExecutor() as threads:
        timings = [threads.submit(timed, target)]
        wait_until(gate.read_text)
        timings.append(threads.submit(timed, target))
        wait_until(lambda: list(second.tmp.glob("*/request")))
        first.kill()
        assert [timing.result().details["board"] for timing in timings] == [second.url] * 2
    assert f"out of reach for now: {first.url}" in target.prepare()
    second.kill()
    with pytest.raises(TargetUnavailable):
        check(target)


def test_a_pool_refuses_unlike_boards_and_unknown_keys(new_board, connect):
    board = new_board("cortex-a72")
    with pytest.raises(Refused, match="differs"):
        connect([board.url, new_board("cortex-a76").url]).prepare()
    with pytest.raises(Refused, match="host key"):
        connect([board.url, new_board(known=False).url]).prepare()


@pytest.mark.parametrize("url", ["ssh://me:12,hunter2@pi", "ssh://pi,ssh://me:hunter2@pi"])
def test_a_password_is_refused_in_a_pool_too(url):
    with pytest.raises(LowbitError, match="password") as error:
        SSH(url)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("arch", "kernels", "runtime"),
    [
        ("aarch64", None, "c-neon"),
        ("aarch64", "neon-dot", "c-neon-dot"),
        ("armv7", None, "c-neon32"),
        ("armv6", None, "c-portable"),
    ],
)
def test_qemu_is_exact_and_marked_emulated(arch, kernels, runtime):
    need("qemu-arm")
    target = QEMU(arch, kernels)
    check(target, MLP)
    check(target, CNN)
    timing = timed(target)
    assert timing.emulated and timing.runtime == runtime and target.core in target.prepare()


def test_qemu_names_what_is_missing(monkeypatch, tmp_path):
    with pytest.raises(LowbitError, match="aarch64, armv7, armv6"):
        QEMU("riscv")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(LowbitError, match="apt install qemu-user"):
        QEMU("armv7").prepare()
