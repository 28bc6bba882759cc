"""The manifest's records of how a model writes calls of tools."""

from pydantic import Field

from edgekit.bundle.record import Record

#: In a format's text, this stands for a call's id or number, which the model chooses.
CALL_LABEL = "probe0001"


class ArgumentPairs(Record):
    """How a call's arguments are written, where that is not one JSON object."""

    before_key: str
    before_value: str
    after_value: str
    separator: str
    #: What a string has on both sides, with nothing escaped in it. ``None`` is JSON's way.
    quote: str | None
    sorts_keys: bool = False
    #: How true, false and null are spelled. A bundle without them has the next keys learnt anew.
    words: list[str] | None = None
    #: Lists and objects have the same quote, separator and ``before_value`` inside them.
    nests: bool = False
    #: What takes the place of ``before_value``, for the JSON types that have markup of their own.
    before_kinds: dict[str, str] = Field(default={})
    #: What may stand before and after a string that has no quotes, such as XML's CDATA.
    wrapping: tuple[str, str] | None = None


class ToolFormat(Record):
    """The text with which a model calls tools, and what of them its chat template shows."""

    before_name: str
    before_arguments: str
    #: From one call's arguments to the next one's name. ``None`` if a reply has only one call.
    between: str | None
    end: str
    pairs: ArgumentPairs | None = None
    #: Arguments in JSON may have each member and item on a line of its own.
    indents: bool = False
    shows_tools: bool = False
    shows_calls: bool = False
    shows_results: bool = False
