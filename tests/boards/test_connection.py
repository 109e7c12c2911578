"""The SSH layer, against real OpenSSH servers."""

import signal
import subprocess
import sys
import tempfile
from contextlib import closing

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lowbit_bench.errors import LowbitError, TargetUnavailable
from lowbit_bench.targets.ssh.address import Address
from lowbit_bench.targets.ssh.connection import Connection, Refused
from tests.servers.sshd import new_key

CARELESS = """StrictHostKeyChecking no
NoHostAuthenticationForLocalhost yes
LogLevel QUIET
RequestTTY force
RemoteCommand false"""


def echo(url):
    with closing(Connection(url)) as connection:
        return connection.run(["echo", "hello"]).stdout


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("ssh://pi", Address("pi")),
        ("ssh://me@pi-4.local:2222/", Address("pi-4.local", "me", 2222)),
        ("ssh://me@corp.example@10.0.0.2", Address("10.0.0.2", "me@corp.example")),
        ("ssh://me@[fe80::1%eth0]:22", Address("fe80::1%eth0", "me", 22)),
    ],
)
def test_addresses(url, address):
    assert Address.parse(url) == address == Address.parse(str(address))


@pytest.mark.parametrize(
    "rest", ["", "-v", "-l@pi", "a b", "pi;id", "$(id)@pi", "pi:0", "pi:70000", "pi/x", "pi\n"]
)
def test_odd_addresses_are_refused(rest):
    with pytest.raises(LowbitError, match="An SSH address is"):
        Address.parse(f"ssh://{rest}")


@settings(derandomize=True, deadline=None)
@given(st.text(), st.text())
def test_a_password_is_refused_and_not_repeated(before, after):
    with pytest.raises(LowbitError, match="password") as error:
        Address.parse(f"ssh://me:{before}hunter2{after}@pi")
    assert "hunter2" not in str(error.value)


def test_words_and_bytes_arrive_unchanged_over_one_login(sshd, monkeypatch, tmp_path):
    server = sshd.start()
    sshd.configure(CARELESS)
    (server.home / ".bashrc").write_text("printf 'Welcome!'")
    (long := tmp_path / ("é %h" + "x" * 120)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    words = ["a b", "$(echo no)", "'\"`\\", "-n", "", "*", "é\n;"]
    with closing(Connection(server.url)) as connection:
        printed = connection.run(["printf", r"%s\0", *words]).stdout
        assert printed.decode().split("\0")[:-1] == words
        data = b"\n~.\n" + bytes(range(256)) * 4000
        assert connection.run(["cat"], data).stdout == data
        assert connection.run(["sh", "-c", "exit 3"]).returncode == 3
    assert server.logins == 1


def test_unknown_and_changed_host_keys_are_refused_whatever_the_config_says(sshd, tmp_path):
    server = sshd.start(known=False)
    sshd.configure(CARELESS)
    with pytest.raises(Refused, match="is not known"):
        echo(server.url)
    assert not sshd.known_hosts.read_text()
    sshd.known_hosts.write_text(f"[127.0.0.1]:{server.port} {new_key(tmp_path / 'old')}")
    with pytest.raises(Refused, match="has changed"):
        echo(server.url)
    assert server.logins == 0


def test_a_refused_login_names_the_fix(sshd):
    server = sshd.start()
    sshd.key.unlink()
    with pytest.raises(Refused, match="ssh-copy-id"):
        echo(server.url)


def test_jump_hosts_apply_and_their_keys_are_checked_too(sshd):
    first, second, board = sshd.start(), sshd.start(), sshd.start()
    sshd.configure(f"{CARELESS}\nHost {board.alias}\nProxyJump {first.alias},{second.alias}")
    assert echo(f"ssh://{board.alias}") == b"hello\n"
    assert first.logins == second.logins == board.logins == 1
    sshd.known_hosts.write_text(sshd.known_hosts.read_text().split("\n", 1)[1])
    with pytest.raises(Refused, match="is not known"):
        echo(f"ssh://{board.alias}")


def test_a_lost_connection_is_reported_and_made_again(sshd):
    server = sshd.start()
    with closing(Connection(server.url)) as connection:
        connection.run(["true"])
        with pytest.raises(TargetUnavailable, match="no answer"):
            connection.run(["sleep", "5"], timeout_s=0.1)
        server.kill()
        with pytest.raises(TargetUnavailable, match="out of reach"):
            connection.run(["true"])
        server.start()
        assert connection.run(["true"]).returncode == 0


def test_no_client_outlives_a_killed_process(sshd):
    code = (
        "import sys; from lowbit_bench.targets.ssh.connection import Connection;"
        "c = Connection(sys.argv[1]); c.run(['true']); print(flush=True); input()"
    )
    command, pipe = [sys.executable, "-c", code, sshd.start().url], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as driver:
        driver.stdout.readline()
        clients = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(signal.SIGKILL)
    assert clients and not psutil.wait_procs(clients, timeout=20)[1]
