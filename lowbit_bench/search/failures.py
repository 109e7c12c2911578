"""Errors as plain values, which can cross between processes and go into a record."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from lowbit_bench.errors import Infeasible, LowbitError, TargetUnavailable
from lowbit_bench.search.user_code import is_users

T = TypeVar("T")
_MAX_REASON = 2_000


@dataclass(frozen=True)
class Failure:
    kind: Literal["infeasible", "unavailable", "failed"]
    reason: str
    trace: str = ""


def attempt(task: Callable[[], T]) -> T | Failure:
    try:
        return task()
    except TargetUnavailable as error:
        return Failure("unavailable", str(error))
    except Infeasible as error:
        return Failure("infeasible", str(error)[:_MAX_REASON])
    except MemoryError:
        return Failure("infeasible", "Out of memory.")
    except (Exception, SystemExit) as error:
        return Failure("failed", describe(error), traceback.format_exc())


def describe(error: BaseException, sweep_file: Path | None = None) -> str:
    """The error in a line, after the last place in the user's code that it passed through."""
    text = str(error) if isinstance(error, LowbitError) else f"{type(error).__name__}: {error}"
    places = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename == str(sweep_file) or is_users(frame.f_globals.get("__name__"))
    ]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 1))
        text = f"{type(error).__name__}: {error.msg}"
    places = [(file, line) for file, line in places if file != "<string>"]
    where = f"{Path(places[-1][0]).name}, line {places[-1][1]}: " if places else ""
    return (where + text)[:_MAX_REASON]
