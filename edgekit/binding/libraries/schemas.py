"""Checking a value against a JSON schema, with the wheel of the ``jsonschema`` crate."""

import json
from importlib import import_module
from typing import Any

from edgekit.errors import InputError

_MESSAGE_CHARACTERS = 300


class Validator:
    def __init__(self, schema: Any) -> None:
        library = import_module("jsonschema_rs")
        try:
            self._compiled = library.Draft202012Validator(
                _sorted(schema), validate_formats=True, offline=True
            )
        except (ValueError, library.ReferencingError) as error:
            raise InputError(_message_of(error)) from error

    def errors(self, value: Any) -> list[dict[str, Any]]:
        try:
            return list(map(_described, self._compiled.iter_errors(_sorted(value))))
        except ValueError as error:
            raise InputError(_message_of(error)) from error


def _sorted(value: Any) -> Any:
    """The order of keys decides which fault comes first, and must be the same in the crate."""
    return json.loads(json.dumps(value, sort_keys=True))


def _message_of(error: Exception) -> str:
    return str(getattr(error, "message", error))[:_MESSAGE_CHARACTERS]


def _described(error: Any) -> dict[str, Any]:
    branches = getattr(error.kind, "context", ())
    return {
        "path": error.instance_path,
        "keyword": error.kind.name,
        "message": _message_of(error),
        "inner": [_described(inner) for branch in branches for inner in branch],
    }
