"""A worker process, here or on a server, as seen from the main one."""

import math
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from lowbit_bench.errors import LowbitError, TargetUnavailable
from lowbit_bench.paths import cache_dir
from lowbit_bench.targets.fhe import environment, worker
from lowbit_bench.targets.ssh.connection import Connection, skip_chatter, tail

_SSH_FAILED = 255


def local_python() -> str:
    try:
        return str(environment.ensure(cache_dir("fhe")))
    except RuntimeError as error:
        raise LowbitError(str(error)) from None


def remote_python(connection: Connection) -> str:
    """Makes the environment on the server if it is not there, and passes its progress on."""
    command = connection.command(["python3", "-c", Path(environment.__file__).read_text()])
    pipe, said = subprocess.PIPE, ""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe) as process:
        assert process.stdout and process.stderr
        for line in process.stderr:
            said = tail(line.decode(errors="replace"))
            print(said, file=sys.stderr)
        skip_chatter(process.stdout)
        python = process.stdout.read().decode(errors="replace").strip()
    if process.returncode:
        raise TargetUnavailable(f"Could not set Concrete up on {connection.name}. {said}")
    return python


class Child:
    """Starts on the first request, and again after a crash or a hang. It ends with its stdin, so
    it does not outlive us."""

    def __init__(self, python: str, cores: int = 0, connection: Connection | None = None) -> None:
        # The source travels on the command line, so that a server needs no files of ours.
        source = Path(worker.__file__).read_text()
        self.words = [python, "-I", "-W", "ignore", "-c", source, str(cores)]
        self.connection = connection
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ask(
        self, request: str, timeout_s: float, data: bytes = b"", **fields: Any
    ) -> worker.Message:
        fresh = self.process is None or self.process.poll() is not None
        if fresh:
            self._start()
        process, hung = self.process, threading.Event()
        assert process and process.stdin and process.stdout

        def give_up() -> None:
            hung.set()
            process.kill()

        watchdog = threading.Timer(timeout_s, give_up)
        watchdog.daemon = True
        watchdog.start()
        try:
            if fresh and self.connection:
                skip_chatter(process.stdout)
            fields |= {"request": request, "limit_s": math.ceil(timeout_s) + 1}
            worker.send(process.stdin, fields, data)
            return worker.receive(process.stdout)
        except (EOFError, BrokenPipeError):
            status = process.wait()
            if hung.is_set():
                raise LowbitError(f"Concrete did not `{request}` in {timeout_s:g} s.") from None
            raise self._crash(request, status) from None
        except BaseException:  # such as Ctrl-C; a late reply would be taken for the next one's
            process.kill()
            process.wait()
            raise
        finally:
            watchdog.cancel()

    def close(self) -> None:
        process, self.process = self.process, None
        if process is None:
            return
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=2)
        process.kill()
        process.wait()
        self.log.close()

    def _start(self) -> None:
        self.close()
        command = self.connection.command(self.words) if self.connection else self.words
        self.log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self.log)

    def _crash(self, request: str, status: int) -> LowbitError:
        self.log.seek(0)
        said = self.log.read()
        if self.connection and status == _SSH_FAILED and not self.connection.alive:
            return self.connection.failure(said)
        return LowbitError(
            f"Concrete ended with status {status} in `{request}`. {tail(said)}".strip()
        )
