"""Ctrl-C and SIGTERM for the commands that run long."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def resumable() -> Iterator[None]:
    """Says how to go on after either signal, even one that comes during the imports."""
    received = [signal.SIGINT]

    def interrupt(number: int, frame: object) -> None:
        received.append(signal.Signals(number))
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    except KeyboardInterrupt:
        print(
            "\nStopped. What has finished is stored. To resume, run the same command again.",
            file=sys.stderr,
            flush=True,
        )
        # A thread that is still deep in native code would delay or abort an ordinary exit.
        os._exit(128 + received[-1])
    finally:
        signal.signal(signal.SIGTERM, before)
