"""Tells the user's code from that of installed libraries."""

import site
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import Any

import lowbit_bench

_INSTALLED = {"site-packages", "dist-packages"}


def is_users(module_name: str | None) -> bool:
    """Sweep files and notebooks count, though they are no importable modules."""
    module = sys.modules.get(module_name or "")
    if module is None or module_name == "__main__":
        return True
    attributes = getattr(module, "__dict__", {})
    if file := attributes.get("__file__"):
        return isinstance(file, str) and is_users_file(file)
    spec = attributes.get("__spec__")  # a folder without __init__.py has no file
    return any(map(is_users_file, getattr(spec, "submodule_search_locations", None) or ()))


@cache
def is_users_file(file: str) -> bool:
    if _INSTALLED & set(Path(file).parts):  # also if it links to an installer's cache
        return False
    path = Path(file).resolve()
    if not path.exists() or _INSTALLED & set(path.parts):
        return False
    return not any(path.is_relative_to(folder) for folder in _library_folders())


def is_importable(definition: Any) -> bool:
    """Whether its module and name lead back to this very class or function."""
    found = sys.modules.get(definition.__module__)
    for part in definition.__qualname__.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found is definition and definition.__module__ != "__main__"


@cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), *lowbit_bench.__path__]
    return [Path(folder).resolve() for folder in folders]
