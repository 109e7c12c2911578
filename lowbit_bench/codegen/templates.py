"""The C templates in c/. Only numbers and our own words are ever put into them."""

from functools import cache

import jinja2


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("lowbit_bench.codegen", "c"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render(template: str, **fields: object) -> str:
    return _environment().get_template(template).render(**fields)


def indented(code: str) -> str:
    """Indents by braces, so that templates need not know how deep their pieces nest."""
    lines, depth = [], 1
    for line in filter(None, map(str.strip, code.splitlines())):
        depth -= line.startswith("}")
        lines.append("  " * depth + line)
        depth += line.endswith("{")
    return "\n".join(lines)
