"""Validating a file's content against a pydantic schema, with errors that name the key."""

from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from edgekit.errors import InputError

Model = TypeVar("Model", bound=BaseModel)
#: The keys and indices that lead to a value.
Place = tuple[str | int, ...]
_PROBLEMS_SHOWN = 5


def problems_of(schema: type[BaseModel], invalid: ValidationError) -> Iterator[tuple[Place, str]]:
    """Yields the place of each of the first few problems, and what is wrong there."""
    for problem in invalid.errors()[:_PROBLEMS_SHOWN]:
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            keys = f"; the keys are {', '.join(schema.model_fields)}"
            reason = f"unknown key{keys}" if len(problem["loc"]) == 1 else "unknown key"
        yield problem["loc"], reason


def validate(
    schema: type[Model], value: Any, what: str, error: type[InputError] = InputError
) -> Model:
    try:
        return schema.model_validate(value)
    except ValidationError as invalid:
        found = problems_of(schema, invalid)
        problems = (f"{'.'.join(map(str, key))}: {why}" if key else why for key, why in found)
        raise error(f"{what} is not valid. {'. '.join(problems)}.") from invalid


def changed(value: Model, /, **fields: Any) -> Model:
    """Returns a copy with these fields replaced, as ``dataclasses.replace`` does."""
    return value.model_copy(update=fields)


#: Marks a field whose letter case and surrounding spaces do not count.
Lowered = BeforeValidator(lambda v: v.strip().lower() if isinstance(v, str) else v)


class Strict(BaseModel):
    """A schema for what users write, in which an unknown key is a mistake."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
