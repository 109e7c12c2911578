"""One SSH connection, shared by many commands.

It is the user's own OpenSSH client, so their config, agent, jump hosts and known hosts apply.
"""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

from lowbit_bench.errors import LowbitError, TargetUnavailable
from lowbit_bench.targets.ssh.address import Address

# On the command line, these win over any config file.
_SETTINGS = {
    "StrictHostKeyChecking": "yes",
    "NoHostAuthenticationForLocalhost": "no",
    "BatchMode": "yes",
    "ConnectTimeout": "15",
    "ServerAliveInterval": "10",
    "ServerAliveCountMax": "3",
    "ControlPersist": "no",
    "ForwardAgent": "no",
    "ForwardX11": "no",
    "ClearAllForwardings": "yes",
    "PermitLocalCommand": "no",
    "RemoteCommand": "none",
    "RequestTTY": "no",
    "LogLevel": "ERROR",
}
_SSH = ["ssh", *(f"-o{name}={value}" for name, value in _SETTINGS.items())]
_SSH_FAILED = 255
_LOGIN_S = 60
_MAX_JUMPS = 8
_START = "lowbit-bench-output-starts"  # what comes before it is chatter from login scripts


class Refused(TargetUnavailable):
    """The machine answers, but it or its key is not accepted. Waiting will not help."""


class Connection:
    """Logs in on first use, and again after the connection was lost. Threads may share it."""

    def __init__(self, url: str) -> None:
        self.address = Address.parse(url)
        self.name = f"ssh://{self.address}"
        self._master: Held | None = None
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._route: list[str] = []
        self._opening = threading.Lock()

    @property
    def alive(self) -> bool:
        return self._master is not None and self._master.alive

    def command(self, words: Sequence[str]) -> list[str]:
        """A command for here that runs `words` there. Call `skip_chatter` on its output."""
        with self._opening:
            if not self.alive:
                self._open()
            return self._command(words, "-oControlMaster=no")

    def run(
        self, words: Sequence[str], data: bytes = b"", timeout_s: float = 60
    ) -> subprocess.CompletedProcess[bytes]:
        """Runs `words` there on `data`. The caller judges its exit status."""
        command = self.command(words)
        try:
            done = subprocess.run(
                command, input=data, capture_output=True, timeout=timeout_s, **_detached()
            )
        except subprocess.TimeoutExpired:
            raise TargetUnavailable(f"{self.name} gave no answer in {timeout_s:.0f} s.") from None
        _, started, done.stdout = done.stdout.partition(f"{_START}\n".encode())
        if done.returncode == _SSH_FAILED or not started:
            raise self.failure(done.stderr.decode(errors="replace"))
        return done

    def failure(self, said: str) -> TargetUnavailable:
        """The error for what `ssh` said as it failed."""
        login = f"`{shlex.join(['ssh', *self.address.arguments])}`"
        if "Host key verification failed" in said:
            problem = "has changed" if "has changed" in said else "is not known"
            return Refused(
                f"The host key of {self.name}, or of its jump host, {problem}."
                f" Run {login} and check the fingerprint."
            )
        if "Permission denied" in said:
            return Refused(
                f"{self.name} refused the login. Make {login} work with no prompt,"
                " by ssh-copy-id or ssh-add."
            )
        return TargetUnavailable(f"{self.name} is out of reach. {tail(said)}".strip())

    def close(self) -> None:
        """Ends every command that still runs."""
        if self._master:
            self._master.end()
        if self._folder:
            self._folder.cleanup()

    def _open(self) -> None:
        self.close()
        if not shutil.which("ssh"):
            raise LowbitError("There is no `ssh` on the PATH. Install the OpenSSH client.")
        # A socket's path has room for about 100 bytes, and ssh expands some characters in it.
        plain = re.fullmatch(r"[\w/.-]{1,50}", tempfile.gettempdir(), re.ASCII)
        self._folder = tempfile.TemporaryDirectory(prefix="lb-ssh-", dir=None if plain else "/tmp")
        self._route = ["-S", f"{self._folder.name}/socket", *_jump_options(self.address)]
        self._master = Held(self._command(["cat"], "-oControlMaster=yes"))
        if self._master.first_line() is None:
            raise self.failure(self._master.end())

    def _command(self, words: Sequence[str], role: str) -> list[str]:
        line = f"echo {_START}; exec {shlex.join(words)}"
        return [*_SSH, role, *self._route, *self.address.arguments, line]


class Held:
    """A remote command that lasts until its input ends, and so never outlives this process."""

    def __init__(self, command: Sequence[str]) -> None:
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self._log, bufsize=0, **_detached()
        )
        self._ending = threading.Lock()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def first_line(self) -> str | None:
        """Sends an empty line, and waits for a line in return. None if the command ended."""
        assert self._process.stdin and self._process.stdout
        watchdog = threading.Timer(_LOGIN_S, self._process.terminate)
        watchdog.daemon = True
        watchdog.start()
        try:
            self._process.stdin.write(b"\n")
            skip_chatter(self._process.stdout)
            line = self._process.stdout.readline()
        except (BrokenPipeError, ValueError):  # it ended, or another thread ended it
            return None
        finally:
            watchdog.cancel()
        return line.decode(errors="replace").rstrip("\n") if line else None

    def end(self) -> str:
        """Returns what the command wrote to stderr."""
        assert self._process.stdin and self._process.stdout
        with self._ending:
            if self._log.closed:
                return ""
            self._process.stdin.close()
            for stop in (self._process.terminate, self._process.kill):
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(1)
                stop()
            self._process.wait()
            with self._log, self._process.stdout:
                self._log.seek(0)
                return self._log.read()


def skip_chatter(output: IO[bytes]) -> None:
    """Reads up to where the command's own output starts, or to the end if it never ran."""
    while (line := output.readline()) and not line.endswith(f"{_START}\n".encode()):
        pass


def tail(said: str) -> str:
    """The end of a remote message, with nothing that a terminal would act on."""
    return "".join(filter(str.isprintable, " ".join(said.split())))[-300:]


def _detached() -> dict[str, Any]:
    """Away from the terminal: nothing can prompt, and Ctrl-C leaves us time to clean up."""
    return {"start_new_session": True, "env": {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}}


def _jump_options(address: Address, before: Sequence[str] = (), depth: int = 0) -> list[str]:
    """ssh passes none of our settings on to a ProxyJump, so we spell each jump out ourselves."""
    if depth > _MAX_JUMPS:
        raise LowbitError(f"The jump hosts of {address} in the SSH config form a loop.")
    asked = subprocess.run(["ssh", "-G", *address.arguments], input=b"", capture_output=True)
    if asked.returncode:
        raise LowbitError(
            f"The SSH config is faulty. {tail(asked.stderr.decode(errors='replace'))}"
        )
    lines = (line.partition(" ") for line in asked.stdout.decode(errors="replace").splitlines())
    config = {name: value for name, _, value in lines}
    jumps = before or config.get("proxyjump", "none").split(",")
    if jumps == ["none"]:
        return []
    jump = Address.parse(jumps[-1])
    onward = ["-oControlMaster=no", "-W", f"[{config['hostname']}]:{config['port']}"]
    words = [*_SSH, *_jump_options(jump, jumps[:-1], depth + 1), *onward, *jump.arguments]
    return [f"-oProxyCommand={shlex.join(words).replace('%', '%%')}"]
