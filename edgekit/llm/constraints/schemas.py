"""Reading an untrusted JSON schema into nodes of one draft, with every reference resolved."""

import json
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from edgekit.errors import InputError

Schema = dict[str, Any]
Kind = Literal["null", "boolean", "integer", "number", "string", "array", "object"]

MAX_CHARACTERS, MAX_DEPTH = 1 << 18, 48
#: A schema inside another is one level, and so is following a reference. Python's stack bounds it.
MAX_LEVELS = 192

_TABLES = "properties", "patternProperties", "dependentSchemas"
_LISTS = "allOf", "anyOf", "oneOf", "prefixItems"
_SINGLES = "items", "contains", "unevaluatedItems", "not", "if", "then", "else"
_SINGLES_OF_OBJECTS = "additionalProperties", "propertyNames", "unevaluatedProperties"
_COUNTS = {
    end + of for end in ("min", "max") for of in ("Length", "Items", "Contains", "Properties")
}
#: What ``referencing`` raises, besides its own errors, where it walks through a malformed schema.
_MALFORMED = AttributeError, TypeError, ValueError


class Node(dict[str, Any]):
    """One schema, in the keywords of draft 2020-12 that constrain a value.

    Inner schemas are nodes too. A reference is an entry of ``allOf``, so nodes may form cycles.
    """

    def __init__(self, keywords: Mapping[str, Any] | None = None, place: str = "#") -> None:
        super().__init__(keywords or {})
        self.place = place

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return self.place


class _Keywords(BaseModel):
    """The keywords that hold no schema. None has a default that is ever read."""

    model_config = ConfigDict(strict=True)

    type: list[Kind] = []
    enum: list[Any] = []
    minimum: int | float = 0
    maximum: int | float = 0
    exclusiveMinimum: int | float = 0
    exclusiveMaximum: int | float = 0
    multipleOf: int | float = Field(default=1, gt=0)
    minLength: NonNegativeInt = 0
    maxLength: NonNegativeInt = 0
    pattern: str = ""
    format: str = ""
    minItems: NonNegativeInt = 0
    maxItems: NonNegativeInt = 0
    minContains: NonNegativeInt = 0
    maxContains: NonNegativeInt = 0
    uniqueItems: bool = False
    minProperties: NonNegativeInt = 0
    maxProperties: NonNegativeInt = 0
    required: list[str] = []
    dependentRequired: dict[str, list[str]] = {}


def plain_schema(given: Any, name: str) -> Schema:
    """Returns a copy of a schema, or the schema of a pydantic class, within the limits."""
    if isinstance(given, type) and issubclass(given, BaseModel):
        given = given.model_json_schema()
    if not isinstance(given, Mapping):
        raise InputError(f"{name} must be a JSON schema as a dictionary, or a pydantic class.")
    _check_depth(given, name, MAX_DEPTH)
    try:
        text = json.dumps(dict(given), allow_nan=False, ensure_ascii=False)
        text.encode()
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not JSON: {error}.") from error
    check_size(text, name)
    schema: Schema = json.loads(text)
    return schema


def check_size(text: str, name: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{name} is over the limit of {MAX_CHARACTERS:,} characters.")


def _check_depth(value: Any, place: str, left: int) -> None:
    if not isinstance(value, Mapping | list | tuple):
        return
    if not left:
        raise InputError(f"{place[:300]} is nested more than {MAX_DEPTH} deep.")
    for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
        _check_depth(inner, f"{place[:300]}/{key}", left - 1)


def refusal(name: str, place: str, cause: str) -> InputError:
    return InputError(f"{name} cannot be enforced at {place[:300]}: {cause[:300]}.")


def too_deep(name: str, place: str) -> InputError:
    return refusal(name, place, f"it is nested more than {MAX_LEVELS} deep through its references")


def read_schema(schema: Schema, name: str) -> list[Node]:
    """Returns every node that a schema uses, and the root first. Each is visited once."""
    try:
        return _Reader(schema, name).nodes
    except RecursionError as error:
        raise too_deep(name, "#") from error


class _Reader:
    def __init__(self, root: Schema, name: str) -> None:
        self._name, self._library = name, import_module("referencing")
        drafts = import_module("referencing.jsonschema")
        self._draft = drafts.specification_with(str(root.get("$schema")), drafts.DRAFT202012)
        #: This registry has no way to retrieve another file.
        registry = self._library.Registry().with_resource("", self._draft.create_resource(root))
        with suppress(*_MALFORMED):
            registry = registry.crawl()  # Each search for an anchor would otherwise do so.
        self._read: dict[int, Node] = {}
        self._heights: dict[Node, int] = {}
        self._node(root, "#", registry.resolver(), [], MAX_LEVELS)
        self.nodes = list(self._read.values())

    def _node(self, given: Any, place: str, resolver: Any, siblings: list[Node], left: int) -> Node:
        """Reads a schema and adds it to ``siblings``. ``left`` is how many levels may follow."""
        if isinstance(given, bool):
            return Node({} if given else {"enum": []}, place)
        if not isinstance(given, dict):
            raise refusal(self._name, place, "a schema is an object, true or false")
        node = self._read.get(id(given))
        if self._heights.get(node, 0) > left if node is not None else left < 0:
            raise too_deep(self._name, place)
        if node is None:
            node = self._read[id(given)] = Node(place=place)
            inner_ones = self._fill(node, given, resolver, left - 1)
            self._heights[node] = max((self._heights.get(n, 0) + 1 for n in inner_ones), default=0)
        siblings.append(node)
        return node

    def _fill(self, node: Node, given: Schema, resolver: Any, left: int) -> list[Node]:
        """Gives a node its keywords, and returns the nodes inside it."""
        keywords, found = _in_latest_draft(given), list[Node]()
        for key in keywords.keys() & {"$dynamicRef", "$recursiveRef"}:
            raise refusal(self._name, node.place, f"{key} is not supported")
        try:
            node |= _Keywords.model_validate(keywords).model_dump(exclude_unset=True)
        except ValidationError as error:
            [problem, *_] = error.errors()
            raise refusal(
                self._name, node.place, f"{problem['loc'][0]}: {problem['msg']}"
            ) from error
        with suppress(*_MALFORMED):
            resolver = resolver.in_subresource(self._draft.create_resource(given))

        def inner(value: Any, path: str) -> Node:
            return self._node(value, f"{node.place[:300]}/{path}", resolver, found, left)

        for key, value in keywords.items():
            if key in _TABLES and isinstance(value, dict):
                node[key] = {name: inner(each, f"{key}/{name}") for name, each in value.items()}
            elif key in _LISTS and isinstance(value, list):
                node[key] = [inner(each, f"{key}/{index}") for index, each in enumerate(value)]
            elif key in (*_SINGLES, *_SINGLES_OF_OBJECTS):
                node[key] = inner(value, key)
            elif key in (*_TABLES, *_LISTS):
                shape = "an object" if key in _TABLES else "a list"
                raise refusal(self._name, node.place, f"{key} must be {shape}")
        if "const" in keywords:
            node.setdefault("allOf", []).append(Node({"enum": [keywords["const"]]}, node.place))
        if (reference := keywords.get("$ref")) is not None:
            target = self._resolved(reference, resolver, node.place)
            referred = self._node(target.contents, reference, target.resolver, found, left)
            node.setdefault("allOf", []).insert(0, referred)
        return found

    def _resolved(self, reference: Any, resolver: Any, place: str) -> Any:
        try:
            return resolver.lookup(reference)
        except (self._library.exceptions.Unresolvable, *_MALFORMED) as error:
            raise refusal(self._name, place, f"$ref {reference} is not in this schema") from error


def _in_latest_draft(given: Schema) -> Schema:
    """Respells what earlier drafts say otherwise, and what clients in typed languages write."""
    keywords = {key: value for key, value in given.items() if value is not None or key == "const"}
    for key in keywords.keys() & _COUNTS:
        if isinstance(count := keywords[key], float) and count.is_integer():
            keywords[key] = int(count)
    if keywords.get("not") == {}:  # zod writes the missing value of an optional key so.
        return {"enum": []}
    if isinstance(kinds := keywords.get("type"), str):
        keywords["type"] = [kinds]
    if isinstance(keywords.get("required"), bool):  # Tools often mark a property so, in vain.
        del keywords["required"]
    if isinstance(keywords.get("items"), list):
        keywords["prefixItems"] = keywords["items"]
        keywords["items"] = keywords.get("additionalItems", True)
    for bound, key in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(keywords.get(key), bool) and keywords.pop(key) and bound in keywords:
            keywords[key] = keywords.pop(bound)
    if isinstance(table := keywords.get("dependencies"), dict):
        keywords["dependentRequired"] = {k: v for k, v in table.items() if isinstance(v, list)}
        keywords["dependentSchemas"] = {k: v for k, v in table.items() if not isinstance(v, list)}
    return keywords
