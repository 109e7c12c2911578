"""Puts exported files into a user's folder, replacing only those that an export wrote."""

import hashlib
import tempfile
from pathlib import Path

from lowbit_bench.errors import LowbitError

_RECORD = ".lowbit-bench-export"  # the hash of each file that exports have written here


def save(files: dict[str, bytes], folder: str | Path) -> list[Path]:
    """Writes nothing if a file of the user's, or an export that they edited, is in the way."""
    folder = Path(folder).expanduser()
    try:
        record = folder / _RECORD
        ours = set(record.read_bytes().split()) if record.exists() else set()
        ours |= {_hash(content) for content in files.values()}
        if foreign := [name for name in files if _in_the_way(folder, name, ours)]:
            raise LowbitError(
                f"{folder} already holds {', '.join(foreign)}, which an export did not write or "
                "which changed since. Move that away, or choose another folder."
            )
        folder.mkdir(parents=True, exist_ok=True)
        contents = {_RECORD: b"\n".join(sorted(ours)) + b"\n", **files}
        # All is on the disk before anything is replaced, so a full disk leaves the old export.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            for number, content in enumerate(contents.values()):
                Path(scratch, str(number)).write_bytes(content)
            for number, name in enumerate(contents):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, str(number)).replace(folder / name)
    except OSError as error:
        raise LowbitError(f"Cannot write the export to {folder}: {error.strerror}.") from None
    return [folder / name for name in files]


def _in_the_way(folder: Path, name: str, ours: set[bytes]) -> bool:
    path = folder / name
    if any(parent.is_file() for parent in (folder / p for p in Path(name).parents[:-1])):
        return True
    if path.is_symlink() or path.is_dir():
        return True
    return path.exists() and _hash(path.read_bytes()) not in ours


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
