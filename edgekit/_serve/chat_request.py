"""From the body of a request to the arguments of ``stream``."""

import base64
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from edgekit._errors import InputError
from edgekit._files import parse_json_object
from edgekit._schema import validate

MAX_MESSAGES, MAX_PICTURES, MAX_STOPS = 4096, 32, 16
MAX_CHARACTERS = 4 << 20

_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
#: Keys that would change the answer and are not served, with the values that change nothing.
_UNSERVED: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "tools": ([],),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "response_format": ({"type": "text"},),
    "logprobs": (False,),
    "logit_bias": ({},),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "modalities": (["text"],),
}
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
            return base64.b64decode(self.image_url.url[start.end() :])
        except ValueError as error:
            raise InputError(f"A picture is not valid base64: {error}.") from error


class _Message(_Schema):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[Annotated[_TextPart | _PicturePart, Field(discriminator="type")]]

    @model_validator(mode="before")
    @classmethod
    def _in_parts(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(text := given.get("content"), str):
            return {**given, "content": [{"type": "text", "text": text}]}
        return given

    def ours(self) -> dict[str, Any]:
        role = "system" if self.role == "developer" else self.role
        texts = [part.text for part in self.content if isinstance(part, _TextPart)]
        if len(texts) == len(self.content):
            return {"role": role, "content": "\n".join(texts)}
        parts = [
            p.model_dump() if isinstance(p, _TextPart) else {"type": "image", "image": p.content()}
            for p in self.content
        ]
        return {"role": role, "content": parts}


class _StreamOptions(_Schema):
    include_usage: bool = False


class ChatRequest(_Schema):
    messages: list[_Message] = Field(min_length=1, max_length=MAX_MESSAGES)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    temperature: float = 0
    top_p: float = 1
    seed: int | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=MAX_STOPS)] | None = None
    # These are not OpenAI's, and other local servers know most of them too.
    top_k: int | None = None
    min_p: float = 0
    repetition_penalty: float = 1
    ignore_eos: bool = False
    tiles: int | None = None

    @property
    def pictures(self) -> int:
        return sum(isinstance(p, _PicturePart) for m in self.messages for p in m.content)

    def arguments(self) -> dict[str, Any]:
        own = {"messages", "stream", "stream_options", "max_completion_tokens"}
        return self.model_dump(exclude=own) | {
            "prompt": [message.ours() for message in self.messages],
            "max_tokens": self.max_completion_tokens or self.max_tokens,
            "seed": self.seed and self.seed % 2**64,
        }


def parse_request(body: bytes) -> ChatRequest:
    """Keys that it does not know are ignored, as clients send many that only label a request."""
    try:
        given = parse_json_object(body.decode("utf-8-sig"), "The request")
    except UnicodeDecodeError as error:
        raise InputError("The request is not UTF-8.") from error
    given = {key: value for key, value in given.items() if value is not None}
    for key in sorted(given.keys() & _UNSERVED.keys()):
        if given[key] not in _UNSERVED[key]:
            raise InputError(f"This server does not support {key}. Leave it out.")
    request = validate(ChatRequest, given, "The request")
    texts = (p.text for m in request.messages for p in m.content if isinstance(p, _TextPart))
    if sum(map(len, texts)) > MAX_CHARACTERS or request.pictures > MAX_PICTURES:
        raise InputError(
            f"A request may have {MAX_CHARACTERS:,} characters and {MAX_PICTURES} pictures."
        )
    return request
