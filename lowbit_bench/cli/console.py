"""Data goes to `out` and progress to `err`. Neither reads users' text as markup."""

import re

from rich.console import Console

# A terminal wraps long lines itself, where Rich would crop a table.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def printable(text: str) -> str:
    """`text` without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", text)
