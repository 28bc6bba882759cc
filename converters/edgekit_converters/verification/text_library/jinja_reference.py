"""Jinja2, set up as transformers sets it up for chat templates.

Its sandbox limits neither time nor memory, so this file renders as a script, in a process of its
own. To start quickly, it imports nothing of edgekit.
"""

import json
import sys
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.ext import Extension
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

MOST_CPU_S = 5
_MOST_BYTES = 512 << 20


class _GenerationTag(Extension):
    """``{% generation %}`` marks spans for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise_exception(reason: str) -> NoReturn:
    raise TemplateError(reason)


def environment() -> ImmutableSandboxedEnvironment:
    """The clock is stopped: ``strftime_now`` gives its own pattern."""
    made = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, "jinja2.ext.loopcontrols"]
    )
    made.filters["tojson"] = _to_json
    made.globals.update(raise_exception=_raise_exception, strftime_now=str)
    return made


def _rendered(template: Template, variables: dict[str, Any]) -> str | None:
    try:
        return template.render(variables)
    except Exception:  # A template can raise whatever Python's operators raise.
        return None


def main() -> None:
    """Reads a source and sets of variables. Writes each one's text, or null if it is refused."""
    if sys.platform == "linux":  # Elsewhere the caller's timeout is the only limit.
        import resource

        # An allocator may already have reserved far more addresses than it uses.
        pages = int(Path("/proc/self/statm").read_bytes().split()[0])
        resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + _MOST_BYTES,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (MOST_CPU_S,) * 2)
    source, cases = json.load(sys.stdin)
    template = environment().from_string(source)
    json.dump([_rendered(template, variables) for variables in cases], sys.stdout)


if __name__ == "__main__":
    main()
