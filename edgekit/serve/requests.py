"""From the bytes of a request to what the server itself must know of it.

The runtime checks a request for a completion, so that apps and the server take the same.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, model_validator

from edgekit.errors import InputError
from edgekit.files.schema import validate
from edgekit.files.text import parse_json_object
from edgekit.serve.pictures import take_pictures

MAX_INPUTS, MAX_VALUES = 2048, 100_000

#: Keys that only label a request for embeddings, or tune a server.
_LABELS = frozenset(
    {"user", "safety_identifier", "cache_salt", "prompt_cache_key", "cache_prompt", "metadata"}
    | {"store", "service_tier", "request_id", "session_id", "chat_id", "priority", "keep_alive"}
    | {"id_slot", "num_thread", "num_gpu", "num_batch", "use_mmap", "use_mlock"}
)


class Addressed(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow")

    model: str | None = None


class Generation(Addressed):
    """A request for a completion."""

    stream: bool = False

    @property
    def body(self) -> dict[str, Any]:
        """The keys that the runtime reads."""
        return self.model_extra or {}


class ChatRequest(Generation):
    _pictures: list[bytes] = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        self._pictures = take_pictures(self.body.get("messages"))

    @property
    def pictures(self) -> list[bytes]:
        """The files for which the parts ``{"type": "image"}`` of the messages stand."""
        return self._pictures


class EmbeddingRequest(Addressed):
    input: list[str] = Field(min_length=1, max_length=MAX_INPUTS)
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None
    prompt_name: str | None = None
    truncate: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _checked(cls, given: dict[str, Any]) -> dict[str, Any]:
        for key in sorted(given.keys() - cls.model_fields.keys() - _LABELS):
            raise ValueError(f"this server does not support {key[:80]}. Leave it out")
        texts = given.get("input")
        if isinstance(texts, list) and any(isinstance(item, int | list) for item in texts):
            raise ValueError(
                "input must be text, as a client's token ids are those of another tokenizer. In "
                "LangChain, set check_embedding_ctx_length to False"
            )
        return given | {"input": [texts]} if isinstance(texts, str) else given


def parse_request(body: bytes, kind: type[Addressed]) -> Addressed:
    """A key whose value is null counts as absent."""
    _check_value_count(body)
    try:
        given = parse_json_object(body.decode("utf-8-sig"), "The request")
    except UnicodeDecodeError as error:
        raise InputError("The request is not UTF-8.") from error
    return validate(kind, {k: v for k, v in given.items() if v is not None}, "The request")


def _check_value_count(body: bytes) -> None:
    """Counts the values before parsing, which takes a hundred times the bytes of a small value."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    pieces = unescaped.split(b'"', 4 * MAX_VALUES)  # Every other one is outside the strings.
    between = b"".join(pieces[::2])
    if sum(map(between.count, (b",", b"[", b"{"))) > MAX_VALUES:
        raise InputError(f"The request has more than {MAX_VALUES:,} JSON values.")
