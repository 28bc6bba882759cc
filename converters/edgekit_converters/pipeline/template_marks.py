"""The texts that a chat template looks for in a message, read from Jinja2's syntax tree."""

from functools import lru_cache

from jinja2 import TemplateError
from jinja2.nodes import Assign, Call, Compare, Const, Filter, Node

from edgekit.errors import InputError
from edgekit_converters.verification.text_library.jinja_reference import environment

#: The methods and filters that look for one text in another.
_SEEKING = "replace", "split", "rsplit", "partition", "find", "count", "startswith", "endswith"
_LONGEST_MARK = 40


@lru_cache(1)
def marks_in(source: str) -> tuple[str, ...]:
    """Returns the texts that the template may look for, in the order of its source."""
    try:
        nodes = list(environment().parse(source).find_all((Compare, Call, Filter, Assign)))
    except (TemplateError, RecursionError) as error:
        raise InputError(f"The chat template is not valid Jinja: {error}.") from error
    sought: list[Node] = []
    for node in nodes:
        if isinstance(node, Compare) and node.ops[0].op in ("in", "notin"):
            sought.append(node.expr)
        elif isinstance(node, Call | Filter):
            name = node.name if isinstance(node, Filter) else getattr(node.node, "attr", None)
            sought += node.args[:1] if name in _SEEKING else []
        elif isinstance(node, Assign):
            sought.append(node.node)
    texts = (n.value for n in sought if isinstance(n, Const) and isinstance(n.value, str))
    return tuple(dict.fromkeys(text for text in texts if 0 < len(text) <= _LONGEST_MARK))
