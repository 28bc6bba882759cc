"""From the body of a request to the arguments of ``stream`` or ``embed``."""

import hashlib
import json
from collections.abc import Sequence, Set
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, Field, model_validator

from edgekit.errors import InputError
from edgekit.files.schema import validate
from edgekit.files.text import parse_json_object
from edgekit.serve.client_keys import served_keys
from edgekit.serve.efforts import Efforts
from edgekit.serve.messages import Message, Schema

MAX_MESSAGES, MAX_PICTURES, MAX_STOPS, MAX_CHOICES, MAX_INPUTS = 4096, 32, 16, 16, 2048
MAX_CHARACTERS, MAX_VALUES = 4 << 20, 100_000

#: To clients a ``top_p`` of 0 means the likeliest token alone, and so does this.
_SMALLEST_SHARE = 1e-9
_COMPLETION_TOKENS = 16  # OpenAI's default.
_Stop = Annotated[str, Field(max_length=256)]
#: As at llama.cpp, this ``max_tokens`` sets no limit, and this ``seed`` is a random one.
_UNSET = -1


def _checked_limit(tokens: int) -> int:
    if tokens < 1 and tokens != _UNSET:
        raise ValueError(f"give 1 or more, or {_UNSET} for no limit")
    return tokens


_MaxTokens = Annotated[int, AfterValidator(_checked_limit)] | None


class Addressed(Schema):
    model: str | None = None


class _StreamOptions(Schema):
    include_usage: bool | None = None


class _NamedSchema(Schema):
    value: dict[str, Any] = Field(alias="schema")


class _ResponseFormat(Schema):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _NamedSchema | None = None
    #: llama.cpp's place for it.
    value: dict[str, Any] | None = Field(default=None, alias="schema")

    def wanted(self) -> dict[str, Any] | None:
        given = self.json_schema.value if self.json_schema else self.value
        if given is None and self.type == "json_schema":
            raise InputError("A response_format of the type json_schema needs its schema.")
        return None if self.type == "text" else {"type": "object"} if given is None else given


class _Sampling(Schema):
    """These go to ``stream`` under their own names."""

    temperature: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logit_bias: dict[str, float] | None = None
    # These are not OpenAI's, and other local servers know most of them too.
    min_p: float | None = None
    repetition_penalty: float | None = None
    ignore_eos: bool = False
    regex: str | None = None


class Generation(_Sampling, Addressed):
    """What both kinds of completion take."""

    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    n: int = Field(default=1, ge=1, le=MAX_CHOICES)
    max_tokens: _MaxTokens = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=MAX_STOPS)] = ""
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    response_format: _ResponseFormat = _ResponseFormat(type="text")
    grammar: str = ""
    cache_prompt: bool = True
    # Each of these four tells clients apart. Some clients send an object.
    user: Any = None
    safety_identifier: Any = None
    cache_salt: Any = None
    prompt_cache_key: Any = None

    def choices(self, variables: Set[str] = frozenset()) -> list[dict[str, Any]]:
        """Returns the arguments of ``stream`` for each choice, given the template's variables."""
        stops = [self.stop] if isinstance(self.stop, str) else self.stop
        shared = self.model_dump(include=set(_Sampling.model_fields)) | {
            "stop": list(filter(None, stops)),
            "top_p": _SMALLEST_SHARE if self.top_p == 0 else self.top_p,
            "top_k": 0 if self.top_k == -1 else self.top_k,
            "json_schema": self.response_format.wanted(),
            "grammar": self.grammar or None,
        }
        first = None if self.seed == _UNSET else self.seed
        seeds = [None if first is None else (first + n) % 2**64 for n in range(self.n)]
        return [shared | own | {"seed": seed} for own in self._prompts(variables) for seed in seeds]

    def caching(self, address: Sequence[str], is_allowed: bool) -> dict[str, Any]:
        """Returns the arguments of ``stream`` that keep this client's prompts from all others.

        Many people may have one address, so without a key only whole messages are reused.
        """
        keys = self.user, self.safety_identifier, self.cache_salt, self.prompt_cache_key
        reuse = "tokens" if any(keys) else "messages"
        # The cache keeps this, and a key may be megabytes long.
        salt = hashlib.sha256(json.dumps([address, keys]).encode()).hexdigest()
        return {"cache_salt": salt, "reuse": reuse if is_allowed and self.cache_prompt else "none"}

    def _prompts(self, variables: Set[str]) -> list[dict[str, Any]]:
        raise NotImplementedError


def _limit(max_tokens: int | None) -> int | None:
    return None if max_tokens == _UNSET else max_tokens


class _Function(Schema):
    name: str


class _NamedTool(Schema):
    type: Literal["function"]
    function: _Function


class ChatRequest(Generation, Efforts):
    messages: list[Message] = Field(min_length=1, max_length=MAX_MESSAGES)
    max_completion_tokens: _MaxTokens = None
    logprobs: bool = False
    top_logprobs: int = 0
    tools: list[dict[str, Any]] = Field(default=[])
    tool_choice: Literal["auto", "none", "required"] | _NamedTool = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, Any] = Field(default={})
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None
    tiles: int | None = None

    @property
    def pictures(self) -> int:
        return sum(message.pictures for message in self.messages)

    @model_validator(mode="after")
    def _within_limits(self) -> "ChatRequest":
        if (
            sum(m.characters for m in self.messages) > MAX_CHARACTERS
            or self.pictures > MAX_PICTURES
        ):
            raise ValueError(
                f"a request may have {MAX_CHARACTERS:,} characters and {MAX_PICTURES} pictures"
            )
        if self.add_generation_prompt == self.continue_final_message:
            raise ValueError("add_generation_prompt must be the opposite of continue_final_message")
        return self

    def _prompts(self, variables: Set[str]) -> list[dict[str, Any]]:
        choice = self.tool_choice
        own = self.model_dump(
            include={"tools", "parallel_tool_calls", "continue_final_message", "tiles"}
        )
        own |= {
            "prompt": [message.ours() for message in self.messages],
            "max_tokens": _limit(self.max_completion_tokens or self.max_tokens),
            "logprobs": self.top_logprobs if self.logprobs or self.top_logprobs else None,
            "tool_choice": choice if isinstance(choice, str) else choice.function.name,
            "template_variables": self.variables_among(variables) | self.chat_template_kwargs,
        }
        return [own]


class TextRequest(Generation):
    """Its prompts are raw text, or token ids."""

    prompt: str | list[int] | Annotated[list[str] | list[list[int]], Field(max_length=MAX_CHOICES)]
    logprobs: int | None = None

    def _prompts(self, variables: Set[str]) -> list[dict[str, Any]]:
        given = self.prompt
        is_one = isinstance(given, str) or all(isinstance(item, int) for item in given)
        own = {
            "raw": True,
            "logprobs": self.logprobs,
            "max_tokens": _limit(self.max_tokens or _COMPLETION_TOKENS),
        }
        return [own | {"prompt": prompt} for prompt in ([given] if is_one else given)]


class EmbeddingRequest(Addressed):
    input: list[str] = Field(min_length=1, max_length=MAX_INPUTS)
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None
    prompt_name: str | None = None
    truncate: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _listed(cls, given: dict[str, Any]) -> dict[str, Any]:
        texts = given.get("input")
        if isinstance(texts, list) and any(isinstance(item, int | list) for item in texts):
            raise ValueError(
                "input must be text, as a client's token ids are those of another tokenizer. In "
                "LangChain, set check_embedding_ctx_length to False"
            )
        return given | {"input": [texts]} if isinstance(texts, str) else given


_Request = TypeVar("_Request", bound=Addressed)


def parse_request(body: bytes, kind: type[_Request]) -> _Request:
    """Parses and checks a request."""
    _check_value_count(body)
    try:
        given = parse_json_object(body.decode("utf-8-sig"), "The request")
    except UnicodeDecodeError as error:
        raise InputError("The request is not UTF-8.") from error
    return validate(kind, served_keys(given, kind.model_fields.keys()), "The request")


def _check_value_count(body: bytes) -> None:
    """Counts the values before parsing, which takes a hundred times the bytes of a small value."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    pieces = unescaped.split(b'"', 4 * MAX_VALUES)  # Every other one is outside the strings.
    between = b"".join(pieces[::2])
    if sum(map(between.count, (b",", b"[", b"{"))) > MAX_VALUES:
        raise InputError(f"The request has more than {MAX_VALUES:,} JSON values.")
