"""Ends a worker's task when it hangs, and tells where."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import psutil

from lowbit_bench.errors import LowbitError

STALL_S = 600.0  # no limit is put on work, since a slow trial and an endless one look alike
_GRACE_S = 30.0


@contextmanager
def watched() -> Iterator[None]:
    """Raises in the main thread if it and its child processes use no CPU time for `STALL_S`."""

    def interrupt(*_: object) -> NoReturn:
        raise LowbitError(f"It hung here, and did nothing for {STALL_S:g} s.")

    def watch() -> None:
        used = None
        while not done.wait(STALL_S):
            before, used = used, _cpu_time(main)
            if used == before:
                signal.pthread_kill(main, signal.SIGUSR2)
                if not done.wait(_GRACE_S):  # stuck in native code; the pool starts another worker
                    os._exit(1)

    main, done = threading.get_ident(), threading.Event()
    previous = signal.signal(signal.SIGUSR2, interrupt)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        signal.signal(signal.SIGUSR2, previous)


def _cpu_time(thread: int) -> float:
    """Ray's own threads always run a little, so they are left out."""
    used = time.clock_gettime(time.pthread_getcpuclockid(thread))
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            used += sum(child.cpu_times()[:2])
    return used
