"""Our temporary folder on a board: files named by their content, within the free space."""

from collections.abc import Sequence
from hashlib import sha256

from lowbit_bench import units
from lowbit_bench.errors import TargetUnavailable
from lowbit_bench.targets.ssh.connection import Connection, Held, tail
from lowbit_bench.targets.ssh.remote import script

_MAX_CACHE_BYTES = 2**30
_BLOCK_BYTES = 4096  # what a file may take beyond its size
_SLOWEST_LINK = 20_000  # bytes a second


class Folder:
    """It vanishes with the connection, so only uploads that were confirmed are ever used."""

    def __init__(self, connection: Connection, place: str, free_bytes: int, owner: str) -> None:
        self.connection, self.place, self.free_bytes = connection, place, free_bytes
        self._sizes: dict[str, int] = {}  # the file used longest ago comes first
        self._holder = Held(connection.command(script("hold.sh", place, owner)))
        path = self._holder.first_line()
        if path is None:
            raise self._failure(self._holder.end())
        self.path = path

    @property
    def alive(self) -> bool:
        return self._holder.alive

    def put(self, contents: Sequence[bytes], spare_bytes: int = 0) -> list[str]:
        """The names of files with these contents, with `spare_bytes` left free beside them."""
        names = [sha256(content).hexdigest()[:32] for content in contents]
        wanted = dict(zip(names, contents, strict=True))
        needed = spare_bytes + sum(len(content) + _BLOCK_BYTES for content in wanted.values())
        if needed + 2 * _BLOCK_BYTES > self.free_bytes:
            free = units.size(self.free_bytes)
            raise self._failure(f"It has {free} free, and this model needs {units.size(needed)}.")
        old = self._evict(wanted, min(self.free_bytes // 2, _MAX_CACHE_BYTES) - needed)
        for name, content in wanted.items():
            if self._sizes.pop(name, None) is None:
                self._upload(name, content, old)
                old = []
            self._sizes[name] = len(content) + _BLOCK_BYTES
        if old:
            self.connection.run(["rm", "-f", *(f"{self.path}/{name}" for name in old)])
        return names

    def close(self) -> None:
        self._holder.end()

    def _evict(self, wanted: dict[str, bytes], room: int) -> list[str]:
        """Forgets unwanted files until the rest fit the room, and returns their names."""
        others = [name for name in self._sizes if name not in wanted]
        excess, old = sum(self._sizes[name] for name in others) - room, []
        for name in others:
            if excess > 0:
                excess -= self._sizes.pop(name)
                old.append(name)
        return old

    def _upload(self, name: str, content: bytes, old: list[str]) -> None:
        words = script("upload.sh", self.path, name, str(len(content)), *old)
        done = self.connection.run(words, content, 60 + len(content) / _SLOWEST_LINK)
        if done.returncode:
            raise self._failure(done.stderr.decode(errors="replace"))

    def _failure(self, said: str) -> TargetUnavailable:
        where = f"{tail(self.place)} on {self.connection.name}"
        return TargetUnavailable(f"Could not write to {where}. {tail(said)}".strip())
