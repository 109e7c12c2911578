"""What runs on a board beside the runner."""

from functools import cache
from importlib.resources import files

from lowbit_bench.codegen import toolchain
from lowbit_bench.codegen.isa import choose
from lowbit_bench.codegen.templates import render


def script(name: str, *arguments: str) -> list[str]:
    """The words that run one of the scripts here."""
    return ["sh", "-c", files(__name__).joinpath(name).read_text(), name, *arguments]


@cache
def helper(machine: str) -> bytes:
    parts = [
        "#include <stdint.h>",
        render("linux.h"),
        files(__name__).joinpath("helper.c").read_text(),
    ]
    return toolchain.build("\n".join(parts), choose(machine, name="portable")).read_bytes()


def parse(output: bytes) -> dict[str, str]:
    """The scripts' NAME:LINE output, as the text under each name."""
    lines: dict[str, list[str]] = {}
    for line in output.decode(errors="replace").splitlines():
        name, _, text = line.partition(":")
        lines.setdefault(name, []).append(text)
    return {name: "\n".join(texts).strip() for name, texts in lines.items()}
