"""A hash of what a function does: its bytecode, and the user's code and values that it reaches.

Comments, docstrings, layout and the rest of the file do not count. No source is needed, so it
works in a notebook. Installed libraries count by name; their versions are recorded with each run.
"""

import dis
import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from lowbit_bench.data import mapped
from lowbit_bench.data.dataset import Dataset
from lowbit_bench.search.user_code import is_importable, is_users, is_users_file
from lowbit_bench.sweep import Sweep

_LAYOUT_OPS = {"NOP", "EXTENDED_ARG"}
_ATOMS = (type(None), type(...), bool, int, float, complex, str, bytes, range)


def fingerprint(value: object) -> str:
    return _Walk().digest(value)


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[object, str]] = {}  # holds each object, so no id is reused

    def digest(self, value: object) -> str:
        if type(value) in _ATOMS:
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = (value, "cycle")
            content = hashlib.sha256()
            for part in self._parts(value):
                content.update(ascii(self.digest(part)).encode())
            self._seen[id(value)] = (value, content.hexdigest())
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterator[object]:
        kind = type(value)  # isinstance would ask Brevitas's injectors, which answer with errors
        yield kind.__name__
        if issubclass(kind, type):
            yield from _class(value)
        elif issubclass(kind, ModuleType):
            yield value.__name__
            yield _members(value) if is_users(value.__name__) else None
        elif kind is FunctionType:
            yield from _function(value)
        elif kind is CodeType:
            yield from _instructions(value)
        elif kind in (list, tuple):
            yield from value
        elif kind is dict:
            yield from value.items()
        elif kind in (set, frozenset):
            yield from sorted(map(self.digest, value))
        else:
            yield from _instance(value, kind)


def _instance(value: Any, kind: type) -> Iterator[object]:
    if issubclass(kind, Sweep):
        return  # its space, trials and targets may change
    if issubclass(kind, Dataset):
        yield value.fingerprint
    elif (torch := sys.modules.get("torch")) and issubclass(
        kind, torch.Tensor
    ):  # `measure` has none
        raw = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        yield from (str(value.dtype), tuple(value.shape), mapped.digest(raw))
    elif issubclass(kind, np.ndarray) and value.ndim and not value.dtype.hasobject:
        yield mapped.digest(value)
    elif issubclass(kind, Path):
        yield _file(value)
    elif kind is property:
        yield from (value.fget, value.fset)
    else:
        yield kind
        yield _state(value, kind)


def _file(path: Path) -> str:
    """A file counts by its content, as pretrained weights should, wherever the project lies."""
    if not path.is_file():
        return "" if path.is_dir() and path.is_absolute() else path.name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _state(value: Any, kind: type) -> object:
    """What pickle would save of an object; failing that, its attributes."""
    attributes = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else {}
    if kind in (staticmethod, classmethod):
        return value.__func__
    if "__wrapped__" in attributes:  # such as functools.cache
        return attributes["__wrapped__"]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        return attributes
    if isinstance(reduced, str):
        return reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _class(kind: type) -> Iterator[object]:
    yield kind.__name__
    injector = "__dependencies__" in vars(kind) and not is_importable(kind)  # made by `.let()`
    if is_users(kind.__module__) or injector:
        yield from (kind.__bases__, _members(kind), vars(kind).get("__dependencies__"))
    else:
        yield kind.__module__.partition(".")[0]


def _members(owner: Any) -> dict[str, Any]:
    """Without what Python itself notes in a class or module, such as __doc__ and __file__."""
    return {
        name: member
        for name, member in sorted(vars(owner).items())
        if not name.startswith(("__", "_abc_")) or type(member) is FunctionType
    }


def _function(function: FunctionType) -> Iterator[object]:
    if is_users(function.__globals__.get("__name__")):
        yield function.__code__
        yield from _reached(function.__code__, function.__globals__)
    else:
        yield function.__code__.co_qualname
        if is_importable(function) and not is_users(function.__module__):
            return
    yield from (function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            yield cell.cell_contents


def _instructions(code: CodeType) -> Iterator[object]:
    yield code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    steps = [step for step in dis.get_instructions(code) if step.opname not in _LAYOUT_OPS]
    offsets = [step.offset for step in steps]
    for step in steps:
        yield step.opname
        if step.opcode in dis.hasconst:
            yield code.co_consts[step.arg or 0]
        elif step.opcode in dis.hasjrel:
            yield int(np.searchsorted(offsets, step.argval))
        else:
            yield step.argval if isinstance(step.argval, str) else step.arg


def _reached(code: CodeType, namespace: Mapping[str, Any]) -> Iterator[object]:
    """The globals that the code reads and the user's modules that it imports."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _LAYOUT_OPS]
    for position, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and not step.argval.startswith("__"):
            yield namespace.get(step.argval)
        elif step.opname == "IMPORT_NAME":
            level, names = steps[position - 2].argval, steps[position - 1].argval
            yield _imported("." * level + step.argval, names or (), namespace.get("__package__"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _reached(constant, namespace)


def _imported(name: str, names: tuple[str, ...], package: str | None) -> ModuleType | None:
    with suppress(ImportError, ValueError):
        name = resolve_name(name, package)
        spec = find_spec(name.partition(".")[0])
        places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
        if any(place and is_users_file(place) for place in places):
            import_module(name)
            __import__(name, fromlist=names)  # `from package import module` loads that too
            return sys.modules[name]
    return None
