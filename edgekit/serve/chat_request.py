"""From the body of a request to the arguments of ``stream``."""

import base64
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from edgekit.errors import InputError
from edgekit.files.schema import validate
from edgekit.files.text import parse_json_object
from edgekit.llm.prompts.chat_template import as_parts
from edgekit.vision.pictures import pixels_to_decode

MAX_MESSAGES, MAX_PICTURES, MAX_STOPS = 4096, 32, 16
MAX_CHARACTERS = 4 << 20
#: A few kilobytes can hold a picture of any size.
MAX_DECODED_PIXELS = 64_000_000
MAX_VALUES, MAX_PARTS = 100_000, 1024

_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
#: Keys that only label a request, or ask for caching or storage. No answer depends on them.
_LABELS = frozenset(
    {"model", "user", "metadata", "store", "service_tier", "safety_identifier", "request_id"}
    | {"prompt_cache_key", "prompt_cache_retention", "cache_prompt", "cache_salt", "keep_alive"}
    | {"session_id", "chat_id", "priority", "id_slot", "timings_per_token", "parallel_tool_calls"}
)
#: Keys that are not served, with the values that change nothing. Any other key is refused.
_IDLE_VALUES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("n", "best_of", "typical_p", "repeat_penalty", "length_penalty"), (1,)),
    **dict.fromkeys(("min_tokens", "mirostat"), (0,)),
    **dict.fromkeys(("logprobs", "top_logprobs", "echo", "continue_final_message"), (False,)),
    **dict.fromkeys(("tools", "functions", "lora", "documents", "stop_token_ids"), ([],)),
    **dict.fromkeys(("add_generation_prompt", "skip_special_tokens"), (True,)),
    **dict.fromkeys(("tool_choice", "function_call"), ("none", "auto")),
    "logit_bias": ({},),
    "grammar": ("",),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
}
#: Keys of a message that change no answer. The reasoning of an earlier reply is left out, as chat
#: templates do.
_MESSAGE_LABELS = frozenset({"id", "cache_control", "reasoning_content"})
_Stop = Annotated[str, Field(max_length=256)]


class _Schema(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _TextPart(_Schema):
    type: Literal["text"]
    text: str


class _Url(_Schema):
    url: str


class _PicturePart(_Schema):
    type: Literal["image_url"]
    image_url: _Url

    def content(self) -> bytes:
        if not (start := _DATA_URL.match(self.image_url.url)):
            raise InputError("A picture must be a base64 data: URL. This server fetches nothing.")
        try:
            content = base64.b64decode(self.image_url.url[start.end() :])
        except ValueError as error:
            raise InputError(f"A picture is not valid base64: {error}.") from error
        if pixels_to_decode(content) > MAX_DECODED_PIXELS:
            raise InputError(
                f"A picture may have {MAX_DECODED_PIXELS // 10**6} million pixels, unless it is a "
                "baseline JPEG. Scale it down."
            )
        return content


class _Message(_Schema):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[Annotated[_TextPart | _PicturePart, Field(discriminator="type")]] = Field(
        max_length=MAX_PARTS
    )
    name: str | None = None
    tool_call_id: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _in_parts(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in sorted(given.keys() - _MESSAGE_LABELS - cls.model_fields.keys()):
            if given[key]:  # Clients send back every key of a reply, most of them empty.
                raise ValueError(f"this server does not support {key[:80]} in a message")
        return given | {"content": as_parts(given["content"])} if "content" in given else given

    def ours(self) -> dict[str, Any]:
        role = "system" if self.role == "developer" else self.role
        texts = [part.text for part in self.content if isinstance(part, _TextPart)]
        # A chat template may show these.
        named = self.model_dump(include={"name", "tool_call_id"}, exclude_none=True)
        if len(texts) == len(self.content):
            return {"role": role, "content": "\n".join(texts), **named}
        parts = [
            p.model_dump() if isinstance(p, _TextPart) else {"type": "image", "image": p.content()}
            for p in self.content
        ]
        return {"role": role, "content": parts, **named}


class _StreamOptions(_Schema):
    include_usage: bool = False


class ChatRequest(_Schema):
    messages: list[_Message] = Field(min_length=1, max_length=MAX_MESSAGES)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = None
    top_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=MAX_STOPS)] | None = None
    # These are not OpenAI's, and other local servers know most of them too.
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    chat_template_kwargs: dict[str, Any] = {}
    ignore_eos: bool = False
    tiles: int | None = None

    @property
    def pictures(self) -> int:
        return sum(isinstance(p, _PicturePart) for m in self.messages for p in m.content)

    def arguments(self) -> dict[str, Any]:
        own = {
            "messages",
            "stream",
            "stream_options",
            "max_completion_tokens",
            "chat_template_kwargs",
        }
        return self.model_dump(exclude=own) | {
            "prompt": [message.ours() for message in self.messages],
            "max_tokens": self.max_completion_tokens or self.max_tokens,
            "template_variables": self.chat_template_kwargs,
            "seed": self.seed and self.seed % 2**64,
        }


def parse_request(body: bytes) -> ChatRequest:
    """Parses and checks a request. A key is served, is known to change nothing, or is refused."""
    _check_value_count(body)
    try:
        given = parse_json_object(body.decode("utf-8-sig"), "The request")
    except UnicodeDecodeError as error:
        raise InputError("The request is not UTF-8.") from error
    given = {key: value for key, value in given.items() if value is not None}
    for key in sorted(given.keys() - ChatRequest.model_fields.keys() - _LABELS):
        if given[key] not in _IDLE_VALUES.get(key, ()):
            raise InputError(f"This server does not support {key[:80]}. Leave it out.")
    request = validate(ChatRequest, given, "The request")
    texts = (p.text for m in request.messages for p in m.content if isinstance(p, _TextPart))
    if sum(map(len, texts)) > MAX_CHARACTERS or request.pictures > MAX_PICTURES:
        raise InputError(
            f"A request may have {MAX_CHARACTERS:,} characters and {MAX_PICTURES} pictures."
        )
    return request


def _check_value_count(body: bytes) -> None:
    """Counts the values before parsing, which takes a hundred times the bytes of a small value."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    pieces = unescaped.split(b'"', 4 * MAX_VALUES)  # Every other one is outside the strings.
    between = b"".join(pieces[::2])
    if sum(map(between.count, (b",", b"[", b"{"))) > MAX_VALUES:
        raise InputError(f"The request has more than {MAX_VALUES:,} JSON values.")
