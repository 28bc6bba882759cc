"""The last check of JSON: ``jsonschema`` holds the value that the user receives to its schema."""

import json
import math
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from importlib import import_module
from typing import Any

from edgekit.llm.constraints.patterns import FORMATS, fault_in_patterns, is_found
from edgekit.llm.constraints.schemas import Node, Schema, read_schema, refusal

#: A schema can make its check take for ever. A value whose check is given up is not valid.
PATIENCE_S = 5


class Unchecked(ValueError):
    """A check was given up."""


def _finite(digits: str) -> float:
    if not math.isfinite(number := float(digits)):
        raise ValueError(f"{digits[:40]} is not a finite number")
    return number


def without_repeats(members: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in members:
        if key in values:
            raise ValueError(f"the key {key[:80]!r} comes twice")
        values[key] = value
    return values


#: A decoder that raises ``ValueError`` for JSON that readers would not agree on.
STRICT_JSON = json.JSONDecoder(
    parse_float=_finite, parse_constant=_finite, object_pairs_hook=without_repeats
)


class Checker:
    """Checks values against one schema. A schema that cannot be checked is refused at once."""

    def __init__(self, schema: Schema, name: str) -> None:
        nodes = read_schema(schema, name)
        self.root, self.name = nodes[0], name
        has_unevaluated = any("unevaluatedProperties" in node for node in nodes)
        for node in nodes:
            if fault := fault_in_patterns(node):
                raise refusal(name, node.place, fault)
            if has_unevaluated and "patternProperties" in node:  # The library would backtrack.
                raise refusal(name, node.place, "unevaluatedProperties and patternProperties mix")
        self._library = import_module("jsonschema")
        stock = self._library.Draft202012Validator
        keywords = stock.VALIDATORS | {
            "pattern": self._pattern,
            "format": self._format,
            "multipleOf": self._multiple_of,
            "patternProperties": self._pattern_properties,
            "additionalProperties": self._additional_properties,
        }
        timed = {key: self._timed(check) for key, check in keywords.items()}
        validator = self._library.validators.extend(stock, timed)
        self._validator = validator(True, format_checker=stock.FORMAT_CHECKER)
        self._end_s = time.monotonic() + PATIENCE_S

    def fault_of(self, value: Any) -> str:
        """Says why a value is not known to fit the schema, or nothing."""
        try:
            errors = self._all_errors(value)
        except Unchecked as error:
            return str(error)
        return f"{errors[0].json_path[:80]}: {errors[0].message[:200]}" if errors else ""

    def faulty_keys(self, value: dict[str, Any]) -> set[str]:
        """Returns the keys of an object whose values break some part of the schema."""
        errors, keys = self._all_errors(value), set()
        for error in errors:
            errors += error.context
            keys.update(list(error.absolute_path)[:1])
        return keys

    def fits(self, value: Any, node: Node) -> bool:
        """Checks a value of the schema's own, such as one of an ``enum``, against a part of it."""
        return not self._errors(value, node)

    def finds(self, pattern: str, text: str) -> bool:
        try:
            return is_found(pattern, text, self._seconds_left())
        except (subprocess.SubprocessError, OSError) as error:
            raise Unchecked(f"the pattern {pattern[:80]} could not be checked in time") from error

    def _all_errors(self, value: Any) -> list[Any]:
        self._end_s = time.monotonic() + PATIENCE_S
        return self._errors(value, self.root)

    def _errors(self, value: Any, node: Node) -> list[Any]:
        try:
            return list(self._validator.evolve(schema=node).iter_errors(value))
        except (RecursionError, OverflowError) as error:
            raise Unchecked("it is too deep or too large to be checked") from error

    def _seconds_left(self) -> float:
        if (seconds := self._end_s - time.monotonic()) <= 0:
            raise Unchecked(f"it could not be checked in {PATIENCE_S} seconds")
        return seconds

    def _timed(self, check: Any) -> Any:
        return lambda *arguments: self._seconds_left() and check(*arguments)

    # The library's own versions of the next keywords backtrack, or divide floats.

    def _pattern(self, _: Any, pattern: str, value: Any, node: Node) -> Iterator[Any]:
        if isinstance(value, str) and not self.finds(pattern, value):
            yield self._library.ValidationError(f"{value!r} does not match {pattern!r}")

    def _format(self, validator: Any, name: str, value: Any, node: Node) -> Iterator[Any]:
        if isinstance(value, str) and not (
            self.finds(FORMATS[name], value)
            if name in FORMATS
            else validator.format_checker.conforms(value, name)
        ):
            yield self._library.ValidationError(f"{value!r} is not a {name}")

    def _multiple_of(self, validator: Any, step: float, value: Any, node: Node) -> Iterator[Any]:
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
            yield self._library.ValidationError(f"{value} is not a multiple of {step}")

    def _pattern_properties(
        self, validator: Any, table: Mapping[str, Node], value: Any, node: Node
    ) -> Iterator[Any]:
        for key in value if isinstance(value, dict) else ():
            for pattern in (pattern for pattern in table if self.finds(pattern, key)):
                yield from validator.descend(value[key], table[pattern], path=key)

    def _additional_properties(
        self, validator: Any, inner: Node, value: Any, node: Node
    ) -> Iterator[Any]:
        listed, patterns = node.get("properties", ()), node.get("patternProperties", ())
        for key in value if isinstance(value, dict) else ():
            if key not in listed and not any(self.finds(pattern, key) for pattern in patterns):
                yield from validator.descend(value[key], inner, path=key)
