"""Places where tasks run. Whatever the place, results are handled in the driver's main thread."""

import ctypes
import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from lowbit_bench.search.failures import attempt

Task = Callable[[], Any]
Done = Callable[[Any], None]  # takes the task's result, or a Failure


class Events:
    """Calls that other threads leave for the main one."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._chores: dict[Callable[[], None], tuple[float, float]] = {}  # period and next time

    def post(self, call: Callable[[], None]) -> None:
        self._queue.put(call)

    def every(self, period_s: float, chore: Callable[[], None]) -> None:
        self._chores[chore] = (period_s, time.monotonic() + period_s)

    def handle(self, wait_s: float = 0.25) -> None:
        """Makes the calls that are due, after waiting a while for the first."""
        for chore, (period_s, due) in list(self._chores.items()):
            if time.monotonic() >= due:
                self.every(period_s, chore)
                chore()
        try:
            call = self._queue.get(timeout=wait_s)
        except queue.Empty:
            return
        call()
        while not self._queue.empty():
            self._queue.get()()


class Pool(ABC):
    size: int  # how many tasks can run at once
    threads = 1  # of PyTorch, in each of its processes

    @abstractmethod
    def has_room(self, timing: bool = False) -> bool:
        """Whether a task could start now. Those that time something need like machines."""

    @abstractmethod
    def submit(self, task: Task, done: Done, timing: bool = False) -> None:
        """To be called only when there is room."""

    def close(self) -> None:  # noqa: B027
        """Ends the pool, without waiting for its tasks."""


class Threads(Pool):
    """For work that mostly waits, as on a board. Daemons, so that Ctrl-C need not."""

    def __init__(self, events: Events, size: int) -> None:
        self.size, self._events, self._running = size, events, 0

    def has_room(self, timing: bool = False) -> bool:
        return self._running < self.size

    def submit(self, task: Task, done: Done, timing: bool = False) -> None:
        self._running += 1
        self._start(lambda: self._events.post(partial(self._finish, done, attempt(task))))

    def _start(self, work: Callable[[], None]) -> None:
        threading.Thread(target=work, daemon=True).start()

    def _finish(self, done: Done, result: Any) -> None:
        self._running -= 1
        done(result)


class Background(Threads):
    """One thread that computes. Left running, it would hog a notebook or abort the exit."""

    def __init__(self, events: Events) -> None:
        super().__init__(events, 1)
        self._thread: threading.Thread | None = None

    def close(self) -> None:
        if self._thread and self._thread.is_alive():
            # Python's only way to interrupt a thread. `attempt` turns it into a Failure.
            thread_id = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(SystemExit))
            self._thread.join(timeout=2)

    def _start(self, work: Callable[[], None]) -> None:
        self._thread = threading.Thread(target=work, daemon=True)
        self._thread.start()


class Inline(Threads):
    """The main thread itself, where a debugger works."""

    def __init__(self, events: Events) -> None:
        super().__init__(events, 1)

    def _start(self, work: Callable[[], None]) -> None:
        work()
