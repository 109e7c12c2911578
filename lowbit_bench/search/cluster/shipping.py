"""Gets the user's code to workers that share no file system with the driver."""

import io
import pickle
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle

from lowbit_bench.data.dataset import Dataset
from lowbit_bench.search.user_code import is_importable, is_users


@dataclass(frozen=True)
class Source:
    file: str
    text: bytes


def user_modules() -> dict[str, Source]:
    """The user's imported modules as they are now; edits during the sweep do not reach it."""
    sources = {}
    for name, module in list(sys.modules.items()):
        if name in ("__main__", "__mp_main__") or module is None or not is_users(name):
            continue
        file = vars(module).get("__file__")
        if file is None:  # a folder without __init__.py
            sources[name] = Source(str(Path(next(iter(module.__path__)), "__init__.py")), b"")
        elif file.endswith(".py"):
            sources[name] = Source(file, Path(file).read_bytes())
    return sources


class Importer(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    """Imports the shipped modules, under their paths on the driver."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources
        self._texts = {source.file: source.text for source in sources.values()}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return spec_from_loader(name, self) if name in self._sources else None

    def get_filename(self, name: str | None = None) -> str:
        return self._sources[name or ""].file

    def get_data(self, path: str) -> bytes:
        return self._texts[path] if path in self._texts else Path(path).read_bytes()


def pieces_of(data: Dataset) -> list[object]:
    """The large objects that a sweep's functions may refer to. They travel once, apart."""
    splits = [data.train, data.val, data.test]
    return [*splits, *(split.x for split in splits), *(split.y for split in splits)]


def dumps(value: object, shared: Sequence[object]) -> bytes:
    """Pickles `value`, with only a reference to each of the objects that both sides hold."""
    file = io.BytesIO()
    _Pickler(file, shared).dump(value)
    return file.getvalue()


def loads(content: bytes, shared: Sequence[object]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position: int) -> object:
            return shared[position]

    return Unpickler(io.BytesIO(content)).load()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, shared: Sequence[object]) -> None:
        super().__init__(file)
        self._positions = {id(value): position for position, value in enumerate(shared)}

    def persistent_id(self, value: object) -> int | None:
        return self._positions.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        """Brevitas's injectors refuse the attribute access that pickling a class involves."""
        kind = type(value)
        if kind is FunctionType and _is_injector(_outermost(value)):
            return self._dynamic_function_reduce(value)
        if _is_injector(value):
            if is_importable(value):
                return NotImplemented
            members = {name: vars(value)[name] for name in ("__dependencies__", "__module__")}
            return _injector, (kind, value.__name__, value.__bases__, members)
        if kind.__module__ == "_dependencies.this" and kind.__name__ == "This":
            return kind, (value.__expression__,)
        return super().reducer_override(value)


def _is_injector(value: object) -> bool:
    return issubclass(type(value), type) and "__dependencies__" in vars(value)


def _outermost(function: FunctionType) -> object:
    """The class that a method was defined in."""
    return function.__globals__.get(function.__qualname__.partition(".")[0])


def _injector(kind: Any, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> type:
    return type.__new__(kind, name, bases, members)
