"""The manifest's records of how a model writes calls of tools."""

from pydantic import Field

from edgekit.bundle.record import Record

#: In a format's text, this stands for a call's id or number, of up to nine letters or digits.
CALL_LABEL = "probe0001"


class ArgumentPairs(Record):
    """How a call's arguments are written, where that is not one JSON object.

    Each is ``before_key``, its key, ``before_value``, its value and ``after_value``, with the
    ``separator`` between two. A value is JSON, and Python's strings and words count too.
    """

    before_key: str
    before_value: str
    after_value: str
    separator: str
    #: What a string has on both sides, with nothing escaped in it. ``None`` is JSON's way.
    quote: str | None
    sorts_keys: bool = False
    #: How true, false and null are spelled. A bundle without them has the next keys learnt anew.
    words: list[str] | None = None
    #: Lists and objects have the same quote, separator and ``before_value`` inside, and bare keys.
    nests: bool = False
    #: What takes the place of ``before_value``, for the JSON types that have markup of their own.
    before_kinds: dict[str, str] = Field(default={})
    #: What may stand before and after a string that has no quotes, such as XML's CDATA.
    wrapping: tuple[str, str] | None = None


class ToolFormat(Record):
    """The text with which a model calls tools.

    Calls are ``before_name``, a tool's name, ``before_arguments`` and the arguments; then
    ``between`` and the next name; and last ``end``.
    """

    before_name: str
    before_arguments: str
    #: From one call's arguments to the next one's name. ``None`` if a reply has only one call.
    between: str | None
    end: str
    pairs: ArgumentPairs | None = None
    #: Arguments in JSON may have each member and item on a line of its own.
    indents: bool = False
    #: What the chat template renders itself. The runtime writes the rest into plain messages.
    shows_tools: bool = False
    shows_calls: bool = False
    shows_results: bool = False
