"""What ``generate`` and ``stream`` take."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from threading import Event
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from pydantic import BaseModel

from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.llm.replies import OnReasoning, OnToken

if TYPE_CHECKING:
    from edgekit.vision.pictures import Picture
    from edgekit.vision.videos import Video

Message: TypeAlias = Mapping[str, Any]
Prompt: TypeAlias = str | Sequence[Message] | Sequence[int] | Array
Variable: TypeAlias = bool | int | float | str | None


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
    on_reasoning: OnReasoning | None
    on_token: OnToken | None
    cache_salt: str | None
    reuse: Literal["tokens", "messages", "none"] | None


#: The options that the runtime never sees, and the type of each.
_PYTHONS_OWN: dict[str, Any] = {
    "cancel": Event,
    "on_reasoning": Callable,
    "on_token": Callable,
    "images": object,
    "video": object,
}


def request_of(prompt: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the request of a job. The runtime checks the values, and fills in defaults."""
    for key in options.keys() - Options.__annotations__.keys():
        raise _refusal(key, f"unknown key; the keys are {', '.join(Options.__annotations__)}")
    for key, kind in _PYTHONS_OWN.items():
        if options.get(key) is not None and not isinstance(options[key], kind):
            raise _refusal(key, f"Input should be an instance of {kind.__name__}")
    request = {key: value for key, value in options.items() if key not in _PYTHONS_OWN}
    if isinstance(biases := request.get("logit_bias"), Mapping):
        request["logit_bias"] = {str(token): bias for token, bias in biases.items()}
    if isinstance(prompt, bytes) or not isinstance(prompt, Iterable | None):
        prompt = {}  # The runtime refuses this, and says what a prompt is.
    return {"prompt": prompt, **request}


def _refusal(key: str, cause: str) -> InputError:
    return InputError(f"The request is not valid. {key}: {cause}.")
