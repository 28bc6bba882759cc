"""A JSON schema as a grammar. What cannot be enforced is refused, with its place."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from edgekit.errors import InputError

Schema = dict[str, Any]

MAX_CHARACTERS, MAX_DEPTH = 1 << 18, 48

#: Fixed spacing leaves a small model no way to loop, and makes more tokens forced.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_TABLES = "properties", "patternProperties", "$defs", "definitions"
_LISTS = "anyOf", "oneOf", "allOf", "prefixItems"
_SINGLES = "items", "additionalProperties"
_DEFINITIONS = "$defs", "definitions"
#: With these, one object's keys may come from several schemas.
_COMBINING = {"allOf", "minProperties"}
_BRANCHING, _LISTING = {"anyOf", "oneOf", "$ref"}, {"properties", "required"}


def plain_schema(given: Any, name: str) -> Schema:
    """Returns a copy of a schema, or the schema of a pydantic class, within the limits."""
    if isinstance(given, type) and issubclass(given, BaseModel):
        given = given.model_json_schema()
    if not isinstance(given, Mapping):
        raise InputError(f"{name} must be a JSON schema as a dictionary, or a pydantic class.")
    _check_depth(given, name, MAX_DEPTH)
    try:
        text = json.dumps(dict(given), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not JSON: {error}.") from error
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{name} is over the limit of {MAX_CHARACTERS:,} characters.")
    schema: Schema = json.loads(text)
    return schema


def _check_depth(value: Any, place: str, left: int) -> None:
    if not isinstance(value, Mapping | list | tuple):
        return
    if not left:
        raise InputError(f"{place[:300]} is nested more than {MAX_DEPTH} deep.")
    for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
        _check_depth(inner, f"{place}/{key}", left - 1)


def _inner_schemas(schema: Schema) -> Iterator[tuple[str, Schema]]:
    for key, value in schema.items():
        found: list[tuple[str, Any]] = []
        if key in _TABLES and isinstance(value, dict):
            found = [(f"/{key}/{name}", inner) for name, inner in value.items()]
        elif key in _LISTS and isinstance(value, list):
            found = [(f"/{key}/{index}", inner) for index, inner in enumerate(value)]
        elif key in _SINGLES:
            found = [(f"/{key}", value)]
        yield from ((place, inner) for place, inner in found if isinstance(inner, dict))


def _all_schemas(schema: Schema) -> Iterator[Schema]:
    yield schema
    for _, inner in _inner_schemas(schema):
        yield from _all_schemas(inner)


def narrowed(schema: Schema) -> Schema:
    """Returns a copy whose objects have only the keys that they list.

    A schema allows others by default, and a small model then makes them up without end.
    """
    copy: Schema = json.loads(json.dumps(schema))
    nodes = list(_all_schemas(copy))
    if any(n.keys() & _COMBINING or (n.keys() & _BRANCHING and n.keys() & _LISTING) for n in nodes):
        return copy
    for node in nodes:
        listed, required = node.get("properties"), node.get("required", [])
        is_plain = isinstance(listed, dict) and isinstance(required, list)
        if (
            is_plain
            and "patternProperties" not in node
            and set(map(str, required)) <= set(listed or ())
        ):
            node.setdefault("additionalProperties", False)
    return copy


def part_of(root: Schema, inner: Any) -> Schema:
    """Returns an inner schema that stands alone, with the definitions that it may refer to."""
    inner = inner if isinstance(inner, dict) else {} if inner else {"enum": []}
    needs_them = '"$ref"' in json.dumps(inner)
    return {**{key: root[key] for key in _DEFINITIONS if needs_them and key in root}, **inner}


def grammar_of(schema: Schema) -> dict[str, Any]:
    """Returns it as one of llguidance's grammars. A schema's own options for that do not count."""
    return {"json_schema": {**schema, "x-guidance": _SPACING}}


def check_schema(schema: Schema, name: str, fault_of: Callable[[dict[str, Any]], str]) -> None:
    """``fault_of`` gives what is wrong with a grammar, or nothing."""
    if not (fault := fault_of(grammar_of(schema))):
        return
    place, node = "", schema
    while True:  # The innermost schema that has the fault alone is its place.
        inner_ones = sorted(_inner_schemas(node), key=lambda item: '"$ref"' in json.dumps(item[1]))
        alike = (
            item for item in inner_ones if fault_of(grammar_of(part_of(schema, item[1]))) == fault
        )
        if (found := next(alike, None)) is None:
            raise InputError(f"{name} cannot be enforced at #{place[:300]}: {fault}.")
        place, node = place + found[0], found[1]
