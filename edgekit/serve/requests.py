"""From the body of a request to the arguments of ``stream`` or ``embed``."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, model_validator

from edgekit.errors import InputError
from edgekit.files.schema import validate
from edgekit.files.text import parse_json_object
from edgekit.serve.messages import Message, Schema

MAX_MESSAGES, MAX_PICTURES, MAX_STOPS, MAX_CHOICES, MAX_INPUTS = 4096, 32, 16, 16, 2048
MAX_CHARACTERS, MAX_VALUES = 4 << 20, 100_000

#: Keys that only label a request, or ask for caching or storage. No answer depends on them.
_LABELS = frozenset(
    {"user", "metadata", "store", "service_tier", "safety_identifier", "request_id"}
    | {"prompt_cache_key", "prompt_cache_retention", "cache_prompt", "cache_salt", "keep_alive"}
    | {"session_id", "chat_id", "priority", "id_slot", "timings_per_token"}
)
#: Keys that are not served, with the values that change nothing. Any other key is refused.
_IDLE_VALUES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("best_of", "typical_p", "repeat_penalty", "length_penalty"), (1,)),
    **dict.fromkeys(("min_tokens", "mirostat"), (0,)),
    **dict.fromkeys(("functions", "lora", "documents", "stop_token_ids"), ([],)),
    "echo": (False,),
    "suffix": ("",),
    "skip_special_tokens": (True,),
    "function_call": ("none", "auto"),
    "modalities": (["text"],),
}
#: To clients a ``top_p`` of 0 means the likeliest token alone, and so does this.
_SMALLEST_SHARE = 1e-9
_COMPLETION_TOKENS = 16  # OpenAI's default.
_Stop = Annotated[str, Field(max_length=256)]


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

    max_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=MAX_STOPS)] | None = None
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
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    response_format: _ResponseFormat = _ResponseFormat(type="text")
    grammar: str = ""

    def choices(self) -> list[dict[str, Any]]:
        """Returns the arguments of ``stream`` for each choice."""
        shared = self.model_dump(include=set(_Sampling.model_fields)) | {
            "top_p": _SMALLEST_SHARE if self.top_p == 0 else self.top_p,
            "top_k": 0 if self.top_k == -1 else self.top_k,
            "json_schema": self.response_format.wanted(),
            "grammar": self.grammar or None,
        }
        seeds = [None if self.seed is None else (self.seed + n) % 2**64 for n in range(self.n)]
        return [shared | own | {"seed": seed} for own in self._prompts() for seed in seeds]

    def _prompts(self) -> list[dict[str, Any]]:
        raise NotImplementedError


class _Function(Schema):
    name: str


class _NamedTool(Schema):
    type: Literal["function"]
    function: _Function


class ChatRequest(Generation):
    messages: list[Message] = Field(min_length=1, max_length=MAX_MESSAGES)
    max_completion_tokens: int | None = Field(default=None, ge=1)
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

    def _prompts(self) -> list[dict[str, Any]]:
        choice = self.tool_choice
        own = self.model_dump(
            include={"tools", "parallel_tool_calls", "continue_final_message", "tiles"}
        )
        own |= {
            "prompt": [message.ours() for message in self.messages],
            "max_tokens": self.max_completion_tokens or self.max_tokens,
            "logprobs": self.top_logprobs if self.logprobs or self.top_logprobs else None,
            "tool_choice": choice if isinstance(choice, str) else choice.function.name,
            "template_variables": self.chat_template_kwargs,
        }
        return [own]


class TextRequest(Generation):
    """Its prompts are raw text, or token ids."""

    prompt: str | list[int] | Annotated[list[str] | list[list[int]], Field(max_length=MAX_CHOICES)]
    logprobs: int | None = None

    def _prompts(self) -> list[dict[str, Any]]:
        given = self.prompt
        is_one = isinstance(given, str) or all(isinstance(item, int) for item in given)
        own = {
            "raw": True,
            "logprobs": self.logprobs,
            "max_tokens": self.max_tokens or _COMPLETION_TOKENS,
        }
        return [own | {"prompt": prompt} for prompt in ([given] if is_one else given)]


class EmbeddingRequest(Addressed):
    input: list[str] = Field(min_length=1, max_length=MAX_INPUTS)
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None
    prompt_name: str | None = None
    truncate: bool = False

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
    """Parses and checks a request. A key is served, is known to change nothing, or is refused."""
    _check_value_count(body)
    try:
        given = parse_json_object(body.decode("utf-8-sig"), "The request")
    except UnicodeDecodeError as error:
        raise InputError("The request is not UTF-8.") from error
    given = {key: value for key, value in given.items() if value is not None}
    for key in sorted(given.keys() - kind.model_fields.keys() - _LABELS):
        if given[key] not in _IDLE_VALUES.get(key, ()):
            raise InputError(f"This server does not support {key[:80]}. Leave it out.")
    return validate(kind, given, "The request")


def _check_value_count(body: bytes) -> None:
    """Counts the values before parsing, which takes a hundred times the bytes of a small value."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    pieces = unescaped.split(b'"', 4 * MAX_VALUES)  # Every other one is outside the strings.
    between = b"".join(pieces[::2])
    if sum(map(between.count, (b",", b"[", b"{"))) > MAX_VALUES:
        raise InputError(f"The request has more than {MAX_VALUES:,} JSON values.")
