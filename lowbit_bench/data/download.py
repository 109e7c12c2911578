"""The files of the named sets: found in the data folder or fetched once, and always checked."""

import gzip
import hashlib
import os
import sys
import tempfile
import threading
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs

from lowbit_bench.errors import LowbitError

_ANSWER_WITHIN_S = 4


class NotAvailable(LowbitError):
    """The files are not here and cannot be downloaded."""


def data_folder(name: str) -> Path:
    root = os.environ.get("LOWBIT_BENCH_DATA") or platformdirs.user_cache_path("lowbit-bench")
    return Path(root).expanduser() / name


@dataclass(frozen=True)
class Source:
    name: str
    url: str
    files: dict[str, str]  # name -> SHA-256
    # Mirrors gzip the same content differently, so such a set is checked and returned unpacked.
    gzipped: bool = True

    def read(self) -> list[bytes]:
        """The checked content of each file."""
        if missing := [file for file in self.files if not self._find(file)]:
            self._download(missing)
        return [self._checked(path, file) for file in self.files if (path := self._find(file))]

    def _find(self, file: str) -> Path | None:
        path = data_folder(self.name) / file
        candidates = [path, path.with_suffix("")] if self.gzipped else [path]
        return next(filter(Path.is_file, candidates), None)

    def _checked(self, path: Path, file: str) -> bytes:
        advice = "Delete it, and it is downloaded again."
        try:
            content = path.read_bytes()
            if self.gzipped and path.suffix == ".gz":
                content = gzip.decompress(content)
        except (OSError, EOFError, zlib.error) as error:
            raise LowbitError(f"{path} cannot be read ({error}). {advice}") from None
        if hashlib.sha256(content).hexdigest() != self.files[file]:
            raise LowbitError(f"{path} does not have the checksum of {self.name}. {advice}")
        return content

    def _download(self, files: list[str]) -> None:
        import pooch

        folder = data_folder(self.name)
        mirror = os.environ.get("LOWBIT_BENCH_MIRROR")
        url = f"{mirror.rstrip('/')}/{self.name}" if mirror else self.url
        host = urlsplit(url).hostname  # not the URL, which may hold a password

        def failure(cause: str) -> NotAvailable:
            return NotAvailable(
                f"{self.name} is not here and cannot be downloaded: {cause}. "
                f"Put {', '.join(files)} from {self.url}/ into {folder}, or set "
                f"$LOWBIT_BENCH_DATA to a folder that holds {self.name}/."
            )

        if not _answers(f"{url}/{files[0]}"):
            raise failure(f"{host} does not answer")
        print(f"Downloading {self.name} from {host} into {folder}", file=sys.stderr)
        fetch = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=30, chunk_size=2**16)
        for file in files:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=folder) as scratch:
                    partial = Path(scratch, file)
                    fetch(f"{url}/{file}", str(partial), None)
                    self._checked(partial, file)
                    partial.replace(folder / file)
            except LowbitError:
                raise failure(f"{file} from {host} has the wrong checksum") from None
            except OSError as error:  # the errors of requests are among these
                raise failure(f"{file}: {error.strerror or type(error).__name__}") from None


def _answers(url: str) -> bool:
    """Asks in a thread, as a socket's timeout covers neither DNS nor a host's many addresses."""
    import requests

    answered = threading.Event()

    def ask() -> None:
        with suppress(OSError):
            requests.head(url, timeout=_ANSWER_WITHIN_S)
            answered.set()

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(_ANSWER_WITHIN_S)
    return answered.is_set()
