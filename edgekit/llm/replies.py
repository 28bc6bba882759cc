"""What ``generate`` and ``stream`` take and give."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from threading import Event, Lock
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, TypedDict

from pydantic import BaseModel, Field, field_validator

from edgekit.bundle.text import SamplingRecord
from edgekit.files.schema import changed, validate
from edgekit.llm.reuse import Reuse
from edgekit.llm.sampling import LogProbs, Sampling
from edgekit.llm.tools.definitions import ToolCall

if TYPE_CHECKING:
    from edgekit.vision.pictures import Picture
    from edgekit.vision.videos import Video

Variable: TypeAlias = bool | int | float | Annotated[str, Field(max_length=16_384)] | None
FinishReason: TypeAlias = Literal["stop", "tool_calls", "length", "cancelled"]


@dataclass(frozen=True)
class Reply:
    #: The answer, without the reasoning before it.
    text: str
    #: What the model produced, without the stop id.
    token_ids: list[int]
    prompt_token_ids: list[int]
    finish_reason: FinishReason
    #: Tokens of the prompt and the reply that ``kv_budget`` had evicted when the reply ended.
    evicted_tokens: int = 0
    #: Whether speculation may have broken a near tie differently than plain decoding would.
    near_ties_may_differ: bool = False
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    #: Tokens at the prompt's start that were not computed, thanks to an earlier call or a state.
    cached_tokens: int = field(default=0, compare=False)
    #: With ``logprobs=``, those of each token in ``token_ids``.
    logprobs: list[LogProbs] = field(default_factory=list)
    #: Why a reply that the model ended fails its schema, pattern or grammar. It says ``length``.
    fault: str = ""

    @property
    def message(self) -> dict[str, Any]:
        """The reply as a message, to go on with the conversation."""
        calls = (
            {"tool_calls": [c.for_templates() for c in self.tool_calls]} if self.tool_calls else {}
        )
        reasoning = {"reasoning_content": self.reasoning} if self.reasoning else {}
        return {"role": "assistant", "content": self.text, **reasoning, **calls}


class Options(TypedDict, total=False):
    """The keyword arguments of ``generate`` and ``stream``. docs/reference/generating.md
    has the defaults.
    """

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    seed: int | None
    logit_bias: Mapping[int, float] | None
    logprobs: int | None
    json_schema: Mapping[str, Any] | type[BaseModel] | None
    regex: str | None
    grammar: str | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: str | None
    parallel_tool_calls: bool | None
    continue_final_message: bool | None
    stop: str | Sequence[str] | None
    ignore_eos: bool
    raw: bool
    cancel: Event | None
    images: "Sequence[Picture] | Picture | None"
    video: "Video | None"
    tiles: int | None
    template_variables: Mapping[str, Variable] | None
    on_reasoning: Callable[[str], object] | None
    on_token: Callable[[int, LogProbs | None], object] | None
    cache_salt: str | None
    reuse: Reuse | None


class Request(Sampling, arbitrary_types_allowed=True):
    max_tokens: int | None = Field(default=None, ge=0)
    stop: tuple[str, ...] = ()
    logprobs: int | None = Field(default=None, ge=0, le=20)
    json_schema: Any = None
    regex: str | None = None
    grammar: str | None = None
    tools: tuple[Any, ...] = ()
    tool_choice: str = "auto"
    parallel_tool_calls: bool = True
    continue_final_message: bool = False
    ignore_eos: bool = False
    raw: bool = False
    cancel: Event | None = None
    images: tuple[Any, ...] = ()
    video: Any = None
    tiles: int | None = Field(default=None, ge=1)
    template_variables: dict[str, Variable] = Field(default={}, max_length=64)
    on_reasoning: Callable[[str], object] | None = None
    on_token: Callable[[int, LogProbs | None], object] | None = None
    cache_salt: str = ""
    reuse: Reuse = "tokens"

    @field_validator("images", mode="before")
    @classmethod
    def _several(cls, images: Any) -> Any:
        return images if isinstance(images, list | tuple) else () if images is None else (images,)

    @field_validator("stop", mode="before")
    @classmethod
    def _listed(cls, stop: Any) -> Any:
        stops = [stop] if isinstance(stop, str) else stop or []
        if isinstance(stops, Sequence) and "" in stops:
            raise ValueError("a stop string cannot be empty")
        return stops


def request_of(options: Mapping[str, Any], recommended: SamplingRecord) -> Request:
    """The bundle's settings fill in what is missing or ``None``. ``temperature=0`` takes none.

    The bundle's biases always hold, but for the tokens that the request has its own for.
    """
    known = Request.model_fields
    given = {key: value for key, value in options.items() if value is not None or key not in known}
    defaults = recommended.model_dump(exclude={"logit_bias", "stop"})
    settings = given if given.get("temperature") == 0 else defaults | given
    request = validate(Request, settings, "The request")
    return changed(request, logit_bias=recommended.logit_bias | request.logit_bias)


class Cancellation(Event):
    """It counts as set when the caller's own event is, and never sets that."""

    def __init__(self, callers: Event | None) -> None:
        super().__init__()
        self._callers = callers

    def is_set(self) -> bool:
        return super().is_set() or (self._callers is not None and self._callers.is_set())


class Stream(Iterator[str]):
    """Pieces of a reply. ``reply`` is set once they have run out."""

    def __init__(self, pieces: Generator[str, None, Reply], cancellation: Cancellation) -> None:
        self._pieces, self._cancellation, self._turn = pieces, cancellation, Lock()
        self._closed = False
        self.reply: Reply | None = None

    def __next__(self) -> str:
        with self._turn:
            try:
                while True:
                    piece = next(self._pieces)
                    if not self._closed:
                        return piece
            except StopIteration as end:
                self.reply = self.reply or end.value
                raise

    def close(self) -> None:
        """Cancels the reply. Any thread may call this, and it does not wait."""
        self._closed = True
        self._cancellation.set()
