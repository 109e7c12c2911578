"""Identical boards that share the work. A single board is a pool of one."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from lowbit_bench.errors import TargetUnavailable
from lowbit_bench.targets.ssh.board import Board
from lowbit_bench.targets.ssh.connection import Refused
from lowbit_bench.targets.ssh.hardware import Hardware

T = TypeVar("T")
_REST_S = 60  # for which a board that failed is passed over, if others work


class Pool:
    def __init__(self, urls: Sequence[str]) -> None:
        self.boards = [Board(url) for url in urls]
        self._hardware: Hardware | None = None
        self._busy: set[Board] = set()
        self._resting_until = dict.fromkeys(self.boards, 0.0)
        self._changed = threading.Condition()
        self._closed = False

    @property
    def hardware(self) -> Hardware:
        return self._hardware or self.use(lambda board: board.hardware)

    def open(self) -> list[str]:
        """Returns the names of the boards that are out of reach. At least one must answer."""
        missing = {}
        for board in self.boards:
            try:
                with self._lease([board]):
                    self._attempt(board, lambda board: None)
            except Refused:
                raise
            except TargetUnavailable as problem:
                missing[board.name] = problem
        if len(missing) == len(self.boards):
            raise TargetUnavailable(" ".join(map(str, missing.values())))
        return list(missing)

    def use(self, work: Callable[[Board], T]) -> T:
        """Does the work on a free board, and on another if that one drops out."""
        untried = list(self.boards)
        while True:
            with self._lease(untried) as board:
                try:
                    return self._attempt(board, work)
                except TargetUnavailable:
                    untried.remove(board)
                    if not untried:
                        raise

    def close(self) -> None:
        """Work that is under way in other threads fails."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for board in self.boards:
            board.close()

    def _attempt(self, board: Board, work: Callable[[Board], T]) -> T:
        try:
            if not board.is_open:
                board.open()
            self._check_identical(board)
            return work(board)
        except TargetUnavailable:
            self._resting_until[board] = time.monotonic() + _REST_S
            board.close()
            raise
        finally:
            if self._closed:  # while it was opening
                board.close()

    def _check_identical(self, board: Board) -> None:
        with self._changed:
            first = self._hardware = self._hardware or board.hardware
        if (first.device, first.arch, first.features) != (
            board.hardware.device,
            board.hardware.arch,
            board.hardware.features,
        ):
            raise Refused(
                f"{board.name} ({board.hardware.device}) differs in model, clock or instructions"
                f" from the board that was found first ({first.device}), so their times would not"
                " compare. List it as a target of its own."
            )

    @contextmanager
    def _lease(self, boards: list[Board]) -> Iterator[Board]:
        def free() -> list[Board]:
            rested = [board for board in boards if self._resting_until[board] < time.monotonic()]
            return [board for board in rested or boards if board not in self._busy]

        with self._changed:
            while not self._closed and not (choices := free()):
                self._changed.wait()
            if self._closed:
                raise TargetUnavailable("The boards were closed.")
            self._busy.add(board := choices[0])
        try:
            yield board
        finally:
            with self._changed:
                self._busy.remove(board)
                self._changed.notify_all()
