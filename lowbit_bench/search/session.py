"""What a command holds while it runs: its log, its signals and its targets."""

import logging
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from logging.handlers import RotatingFileHandler
from pathlib import Path
from urllib.parse import quote

import optuna

from lowbit_bench.errors import TargetUnavailable
from lowbit_bench.paths import cache_dir, trim
from lowbit_bench.search.failures import attempt
from lowbit_bench.search.measurer import Measurer
from lowbit_bench.targets import Target

_LOGGERS = ("lowbit_bench", "optuna", "ray", "py.warnings", "torch.onnx")
_CLOSING_S = 2.0


@contextmanager
def logging_to_file(sweep: str) -> Iterator[Path]:
    """Sends the libraries' chatter, warnings and tracebacks to a file of bounded size."""
    path = cache_dir("logs") / f"{quote(sweep, safe='')[:200]}.log"
    trim(path.parent)
    handler = RotatingFileHandler(path, maxBytes=5 * 2**20, backupCount=1, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
    optuna.logging.get_verbosity()  # makes Optuna add its handler now, not over ours
    loggers = [logging.getLogger(name) for name in _LOGGERS]
    before = [(logger.handlers, logger.propagate, logger.level) for logger in loggers]
    for logger in loggers:
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO)
    logging.captureWarnings(True)
    try:
        yield path
    finally:
        logging.captureWarnings(False)
        for logger, (handlers, propagate, level) in zip(loggers, before, strict=True):
            logger.handlers, logger.propagate = handlers, propagate
            logger.setLevel(level)
        handler.close()


@contextmanager
def sigterm_interrupts() -> Iterator[None]:
    """SIGTERM unwinds as Ctrl-C does, so that workers and boards are cleaned up."""
    unhandled = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if not unhandled or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def closing_targets(targets: Iterable[Target]) -> Iterator[None]:
    """After an error or Ctrl-C, a target that does not answer cannot hold up the end."""
    deadline = None
    try:
        yield
    except BaseException:
        deadline = time.monotonic() + _CLOSING_S
        raise
    finally:
        threads = [threading.Thread(target=attempt, args=[t.close], daemon=True) for t in targets]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(deadline and max(0.0, deadline - time.monotonic()))


def require_no_holes(measurer: Measurer) -> None:
    for name, lane in measurer.lanes.items():
        if lane.waiting:
            raise TargetUnavailable(
                f"{name} stayed away, with {len(lane.waiting)} of the models still to measure. "
                f"{lane.problem} They are stored: run the same command again when it is back."
            )
