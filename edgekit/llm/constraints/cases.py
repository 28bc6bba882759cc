"""A schema as cases: sets of nodes that all hold for one value, with no choice left among them."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

from edgekit.llm.constraints.schemas import Kind, Node

#: No reply has more characters, items or keys than this, so a greater maximum says nothing.
ENDLESS = 1 << 24
_COMBINING = "allOf", "anyOf", "oneOf"


class Case:
    """Nodes that one value must all fit."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        self.place = nodes[-1].place if nodes else "#"

    def all(self, keyword: str) -> list[Any]:
        """Returns a keyword's value in each node that has it."""
        return [node[keyword] for node in self.nodes if keyword in node]

    def kinds(self) -> list[Kind]:
        """Returns the types that a value may have. Where ``number`` is, ``integer`` is left out."""
        allowed = [{*kinds, *(["integer"] * ("number" in kinds))} for kinds in self.all("type")]
        kinds = [kind for kind in get_args(Kind) if all(kind in each for each in allowed)]
        return [kind for kind in kinds if kind != "integer" or "number" not in kinds]

    def counts(self, of: str) -> tuple[int, int | None]:
        """Returns the least and the greatest ``Length``, ``Items`` or ``Properties``."""
        most = min((n for n in self.all(f"max{of}") if n < ENDLESS), default=None)
        return max(self.all(f"min{of}"), default=0), most

    def listed(self) -> tuple[list[Any], Node] | None:
        """Returns the values of the shortest ``enum``, and all else that they must fit."""
        if not (lists := self.all("enum")):
            return None
        shortest = min(lists, key=len)
        rest = (
            Node({k: v for k, v in node.items() if k not in _COMBINING and v is not shortest})
            for node in self.nodes
        )
        return shortest, Node({"allOf": list(rest)})


def cases_of(nodes: Sequence[Node]) -> Iterator[Case]:
    """Yields a case for each way through the choices. ``oneOf`` is taken as ``anyOf``."""
    #: Each way has the nodes that it has taken, and the choices that it has yet to make.
    ways: list[tuple[dict[Node, None], list[list[Node]]]] = [({}, [[n] for n in nodes[::-1]])]
    while ways:
        taken, choices = ways.pop()
        while choices:
            # An empty choice allows nothing.
            node, *others = choices.pop() or [Node({"enum": []})]
            ways += (({**taken}, [*choices, [other]]) for other in others[::-1])
            if node not in taken:
                taken[node] = None
                choices += (node[key] for key in ("oneOf", "anyOf") if key in node)
                choices += ([inner] for inner in node.get("allOf", [])[::-1])
        yield Case(list(taken))


def exactly(value: list[Any] | dict[str, Any]) -> Case:
    """Returns the case that only this list or object fits."""
    if isinstance(value, list):
        items = [Node({"enum": [item]}) for item in value]
        return Case([Node({"prefixItems": items, "minItems": len(items), "maxItems": len(items)})])
    properties = {key: Node({"enum": [inner]}) for key, inner in value.items()}
    return Case([Node({"properties": properties, "required": list(value)})])
