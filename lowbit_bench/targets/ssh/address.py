"""ssh://user@host:port, checked so that no part can act as an option or reach a shell."""

import re
from dataclasses import dataclass
from typing import Self

from lowbit_bench.errors import LowbitError

# A user's ProxyCommand or Match exec hands the host and the user to a shell, so both stay plain.
_URL = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[\w.@-]*)@)?"
    r"(?:(?P<host>\w[\w.+-]*)|\[(?P<ipv6>[0-9a-fA-F:.]+(?:%\w+)?)\])"
    r"(?::(?P<port>\d{1,5}))?/?",
    re.ASCII,
)


@dataclass(frozen=True)
class Address:
    host: str  # or an alias from the SSH config, which also fills in what is None
    user: str | None = None
    port: int | None = None

    @classmethod
    def parse(cls, url: str) -> Self:
        """Errors never quote the URL, as a mistyped one may hold a secret."""
        if ":" in url.removeprefix("ssh://").rpartition("@")[0]:
            raise LowbitError(
                "An SSH address must not hold a password. Log in with a key: see ssh-copy-id."
            )
        match = _URL.fullmatch(url)
        port = int(match["port"]) if match and match["port"] else None
        if match is None or (port is not None and not 0 < port < 2**16):
            raise LowbitError(
                "An SSH address is ssh://user@host:port or ssh://alias, with the user and the port"
                " optional and names made of letters, digits, '.', '_' and '-'."
            )
        return cls(match["host"] or match["ipv6"], match["user"], port)

    @property
    def arguments(self) -> list[str]:
        user = ["-l", self.user] if self.user else []
        port = ["-p", str(self.port)] if self.port else []
        return [*user, *port, "--", self.host]

    def __str__(self) -> str:
        user = f"{self.user}@" if self.user else ""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{user}{host}:{self.port}" if self.port else f"{user}{host}"
