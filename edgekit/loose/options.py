"""What a user may say about running a loose file, which has no manifest to say it."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt

from edgekit.common.shapes import parse_shapes
from edgekit.files.schema import Strict, validate


def _shapes(value: Any) -> Any:
    if isinstance(value, str | int):
        return parse_shapes(str(value))
    return {"": value} if isinstance(value, list | tuple) else value


def _fills(value: Any) -> Any:
    """Reads ``sr=8000 lengths=100``."""
    if not isinstance(value, str):
        return value
    items = re.split(r"[\s,;]+", re.sub(r"\s*=\s*", "=", value).strip(" ,;"))
    pairs = dict(item.rpartition("=")[::2] for item in items)
    if "" in pairs or len(pairs) < len(items):
        raise ValueError(f"it must look like sr=16000, with each name once, not {value!r}")
    return pairs


class LooseOptions(Strict):
    #: The shapes of inputs whose sizes the file leaves open. The only input needs no name.
    shape: Annotated[dict[str, list[PositiveInt]], BeforeValidator(_shapes)] = Field(default={})
    #: By an input's name, the number that fills it.
    fill: Annotated[dict[str, float], BeforeValidator(_fills)] = Field(default={})
    #: How long loading and the first call may take. The default follows from the file's size.
    probe_seconds: float | None = Field(default=None, gt=0, le=86_400)

    @staticmethod
    def of(**given: object) -> "LooseOptions":
        """Checks a caller's options, of which ``None`` means the default."""
        return validate(
            LooseOptions, {k: v for k, v in given.items() if v is not None}, "An option"
        )

    @property
    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)
