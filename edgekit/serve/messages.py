"""The messages of a chat request, from OpenAI's form to that of ``stream``."""

import base64
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from edgekit.errors import InputError
from edgekit.llm.prompts.chat_template import as_parts
from edgekit.vision.pictures import pixels_to_decode

MAX_PARTS = 1024
#: A few kilobytes can hold a picture of any size.
MAX_DECODED_PIXELS = 64_000_000

_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
#: Keys of a message that change no answer.
_MESSAGE_LABELS = frozenset(
    {"id", "cache_control", "parsed", "provider_specific_fields", "reasoning_details"}
)


class Schema(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _TextPart(Schema):
    type: Literal["text"]
    text: str


class _Url(Schema):
    url: str


class _PicturePart(Schema):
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


class Message(Schema):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[Annotated[_TextPart | _PicturePart, Field(discriminator="type")]] = Field(
        max_length=MAX_PARTS
    )
    reasoning_content: str | None = None
    name: str | None = None
    tool_call_id: str | None = None
    tool_calls: list[dict[str, Any]] | None = None

    @model_validator(mode="before")
    @classmethod
    def _in_parts(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = dict(given)
        for name in ("reasoning", "thinking"):  # The names at vLLM, OpenRouter and Ollama.
            reasoning = given.pop(name, None)
            given["reasoning_content"] = given.get("reasoning_content") or reasoning
        for key in sorted(given.keys() - _MESSAGE_LABELS - cls.model_fields.keys()):
            if given[key]:  # Clients send back every key of a reply, most of them empty.
                raise ValueError(f"this server does not support {key[:80]} in a message")
        if given.get("role") == "assistant" and given.get("content") is None:
            return given | {"content": []}
        return given | {"content": as_parts(given["content"])} if "content" in given else given

    def ours(self) -> dict[str, Any]:
        role = "system" if self.role == "developer" else self.role
        texts = [part.text for part in self.content if isinstance(part, _TextPart)]
        # A chat template may show these.
        named = self.model_dump(exclude={"role", "content"}, exclude_none=True)
        if len(texts) == len(self.content):
            return {"role": role, "content": "\n".join(texts), **named}
        parts = [
            p.model_dump() if isinstance(p, _TextPart) else {"type": "image", "image": p.content()}
            for p in self.content
        ]
        return {"role": role, "content": parts, **named}

    @property
    def characters(self) -> int:
        texts = (part.text for part in self.content if isinstance(part, _TextPart))
        return sum(map(len, texts)) + len(self.reasoning_content or "")

    @property
    def pictures(self) -> int:
        return sum(isinstance(part, _PicturePart) for part in self.content)
