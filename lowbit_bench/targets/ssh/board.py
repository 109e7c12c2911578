"""One board: finds out what it is, and runs runners on it."""

import secrets
import signal
from dataclasses import dataclass

import numpy as np

from lowbit_bench import units
from lowbit_bench.codegen.runner import Runner
from lowbit_bench.errors import Infeasible, LowbitError, TargetUnavailable
from lowbit_bench.targets.ssh import remote
from lowbit_bench.targets.ssh.connection import Connection, tail
from lowbit_bench.targets.ssh.folder import Folder
from lowbit_bench.targets.ssh.hardware import Hardware, State

_ROOMY_BYTES = 2**26
_PIECE_BYTES = 2**22  # of samples and their scores in one run, so that others get their turn
_RUN_S = 3600  # includes the wait for the board; a dead link shows long before
_CRASHES = {128 + fault: fault.name for fault in (signal.SIGILL, signal.SIGFPE, signal.SIGSEGV)}


@dataclass(frozen=True)
class Run:
    answer: bytes
    before: State
    after: State


class Board:
    """One thread uses it at a time. `open` comes first, and again after any TargetUnavailable."""

    hardware: Hardware

    def __init__(self, url: str) -> None:
        self.connection = Connection(url)
        self.name = self.connection.name
        self._owner = secrets.token_hex(8)
        self._folder: Folder | None = None

    @property
    def is_open(self) -> bool:
        return self._folder is not None and self._folder.alive

    def open(self) -> None:
        """Takes the first place where programs may run, preferring those with room."""
        self.close()
        survey = remote.parse(self.connection.run(remote.script("survey.sh")).stdout)
        if not survey.get("system", "").startswith("Linux") or "/proc/meminfo" not in survey:
            raise LowbitError(f"{self.name} is not a Linux machine with /proc and a POSIX shell.")
        self._helper = remote.helper(survey["machine"])
        problems = []
        for free_bytes, place in _places(survey):
            try:
                self._folder = Folder(self.connection, place, free_bytes, self._owner)
                self.hardware = Hardware.read(survey, self._run_helper(self._folder))
                return
            except TargetUnavailable as problem:
                if not self.connection.alive:
                    raise
                problems.append(str(problem))
                self._drop_folder()
        advice = f"{self.name} has no folder where programs may run. Set TMPDIR there to one."
        raise TargetUnavailable(" ".join([advice, *problems]))

    def score(self, runner: Runner, request: bytes, x: np.ndarray) -> bytes:
        """The pieces do not depend on the model, so all models share their files."""
        assert self._folder
        piece_bytes = min(_PIECE_BYTES, self._folder.free_bytes // 8)
        step = max(1, piece_bytes // (runner.program.input_bytes + 4 * runner.program.classes))
        pieces = (x[start : start + step] for start in range(0, len(x), step))
        return b"".join(self.run(runner, request, piece).answer for piece in pieces)

    def run(self, runner: Runner, request: bytes, x: np.ndarray) -> Run:
        assert self._folder
        program = runner.program
        if (
            needed := len(program.constants) + program.workspace_bytes
        ) > self.hardware.memory_bytes:
            raise Infeasible(f"The model needs {units.size(needed)}, more than the board's memory.")
        files = [self._helper, runner.build().read_bytes(), program.constants, x.tobytes()]
        names = self._folder.put(files, spare_bytes=4 * len(x) * program.classes)
        words = remote.script("measure.sh", self._folder.path, *names)
        done = self.connection.run(words, request.removesuffix(program.constants), _RUN_S)
        if done.returncode in _CRASHES:
            raise LowbitError(f"The runner crashed on {self.name}: {_CRASHES[done.returncode]}.")
        if done.returncode:  # such as a shutdown, a full disk or a cleaner of temporary files
            said = tail(done.stderr.decode(errors="replace")) or "Its disk or memory may be full."
            problem = f"The run on {self.name} ended with status {done.returncode}. {said}"
            raise TargetUnavailable(problem.strip())
        before, after, answer = done.stdout.split(b"\0", 2)
        return Run(answer, State.read(remote.parse(before)), State.read(remote.parse(after)))

    def close(self) -> None:
        self._drop_folder()
        self.connection.close()

    def _drop_folder(self) -> None:
        if self._folder:
            self._folder.close()

    def _run_helper(self, folder: Folder) -> bytes:
        (name,) = folder.put([self._helper])
        words = ["sh", "-c", 'cd "$1" && env -i "./$2" <.', "sh", folder.path, name]
        done = self.connection.run(words)
        if done.returncode:
            said = tail(done.stderr.decode(errors="replace"))
            raise TargetUnavailable(f"In {tail(folder.place)}: {said}.")
        return done.stdout


def _places(survey: dict[str, str]) -> list[tuple[int, str]]:
    lines = (line.partition(" ") for line in survey.get("places", "").splitlines())
    places = [(1024 * int(free), place) for free, _, place in lines if free.isdecimal()]
    return sorted(places, key=lambda place: -min(place[0], _ROOMY_BYTES))
