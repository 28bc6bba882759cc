"""Validating a file's content against a pydantic schema, with errors that name the key."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from edgekit.errors import InputError

_Model = TypeVar("_Model", bound=BaseModel)
_PROBLEMS_SHOWN = 3


def validate(
    schema: type[_Model], value: Any, what: str, error: type[InputError] = InputError
) -> _Model:
    try:
        return schema.model_validate(value)
    except ValidationError as invalid:
        problems = []
        for problem in invalid.errors()[:_PROBLEMS_SHOWN]:
            key = ".".join(map(str, problem["loc"]))
            reason = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                reason = f"unknown key; the keys are {', '.join(schema.model_fields)}"
            problems.append(f"{key}: {reason}" if key else reason)
        raise error(f"{what} is not valid. {'. '.join(problems)}.") from invalid
