"""Real OpenSSH servers on loopback, with keys, config and known hosts of their own.

The `sshd` fixture puts an `ssh` on the PATH that reads only that config, so that the user's files
are never used, and no host but these servers can be reached.
"""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
SSH = shutil.which("ssh")


def write_script(path, body):
    path.unlink(missing_ok=True)  # it may be a link to a real program
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def new_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text()


class Server:
    """Reachable as `url`, and as ssh://`alias`. Its sessions have their own `home` and `tmp`."""

    def __init__(self, network, alias, environment):
        self.alias, self.folder = alias, network.folder / alias
        self.home, self.tmp = self.folder / "home", self.folder / "tmp"
        for folder in (self.home, self.tmp):
            folder.mkdir(parents=True)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"ssh://{getpass.getuser()}@127.0.0.1:{self.port}"
        self.host_key = new_key(self.folder / "host_key")
        self.log = self.folder / "log"
        variables = {"HOME": self.home, "TMPDIR": self.tmp, **environment}
        (self.folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\n"
            f'HostKey "{self.folder}/host_key"\n'
            f'AuthorizedKeysFile "{network.folder}/key.pub"\n'
            "KexAlgorithms curve25519-sha256\n"  # the default takes 0.1 s a login
            "PidFile none\nStrictModes no\nUsePAM no\nPermitUserRC no\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            "SetEnv " + " ".join(f'"{name}={value}"' for name, value in variables.items()) + "\n"
        )
        self.process = None

    @property
    def logins(self):
        return self.log.read_text().count("Accepted publickey")

    def start(self):
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)  # as root, sshd confines logins in it
        self.log.touch()
        starts = self.log.read_text().count("Server listening")
        command = [SSHD, "-D", "-f", self.folder / "config", "-E", self.log]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        while self.log.read_text().count("Server listening") == starts:
            assert self.process.poll() is None, self.log.read_text()
            time.sleep(0.01)

    def kill(self):
        """Like a power cut: the server and all that it started get no time to clean up."""
        if self.process.poll() is not None:
            return
        server = psutil.Process(self.process.pid)
        server.suspend()
        processes = [server, *server.children(recursive=True)]
        for stop in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    stop(process)
        self.process.wait()


class Network:
    """The client's side: `key`, `known_hosts`, and a config that `configure` adds to."""

    def __init__(self, folder):
        self.folder, self.servers, self.settings = folder, [], ""
        self.key, self.known_hosts = folder / "key", folder / "known_hosts"
        new_key(self.key)
        self.known_hosts.touch()
        self.configure("")
        (folder / "bin").mkdir()
        write_script(folder / "bin/ssh", f'exec {SSH} -F {shlex.quote(f"{folder}/config")} "$@"')

    def start(self, known=True, **environment):
        """A new server. `environment` is set in its sessions."""
        server = Server(self, f"server{len(self.servers)}", environment)
        self.servers.append(server)
        server.start()
        if known:
            with self.known_hosts.open("a") as file:
                file.write(f"[127.0.0.1]:{server.port} {server.host_key}")
        self.configure("")
        return server

    def configure(self, settings):
        self.settings += f"{settings}\n"
        aliases = "".join(f"Host {s.alias}\nPort {s.port}\n" for s in self.servers)
        ports = ",".join(["none", *(str(server.port) for server in self.servers)])
        (self.folder / "config").write_text(
            f"{self.settings}{aliases}"
            f'Match !exec "echo ,{ports}, | grep -q ,%p,"\nProxyCommand false\n'
            f'Host *\nHostName 127.0.0.1\nIdentityFile "{self.key}"\nIdentityAgent none\n'
            f'UserKnownHostsFile "{self.known_hosts}"\nGlobalKnownHostsFile /dev/null\n'
        )


@pytest.fixture
def sshd(tmp_path_factory, monkeypatch):
    """`sshd.start()` gives a running server."""
    if not (SSHD and SSH):
        pytest.skip("OpenSSH's server and client are not installed")
    network = Network(tmp_path_factory.mktemp("ssh"))
    monkeypatch.setenv("PATH", f"{network.folder / 'bin'}:{os.environ['PATH']}")
    yield network
    for server in network.servers:
        server.kill()
