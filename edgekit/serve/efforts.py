"""The many ways in which clients say how much a model should reason, as template variables."""

from collections.abc import Set
from typing import Any, Literal

from edgekit.serve.messages import Schema

#: The variables by which chat templates turn reasoning on and off.
_SWITCHES = frozenset({"enable_thinking", "thinking"})
_Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class _Reasoning(Schema, extra="forbid"):
    """OpenRouter's place for the effort."""

    effort: _Effort | None = None
    enabled: bool | None = None
    exclude: Literal[False] = False
    #: A reply has its reasoning whole, which serves as any summary.
    summary: str | None = None


class _Thinking(Schema, extra="forbid"):
    """DeepSeek's switch."""

    type: Literal["enabled", "disabled"]


class Efforts(Schema):
    """The keys of a chat request that say how long to reason and to answer."""

    reasoning_effort: _Effort | None = None
    reasoning: _Reasoning = _Reasoning()
    enable_thinking: bool | None = None
    thinking: _Thinking | None = None
    #: Ollama's key is a switch or an effort.
    think: bool | _Effort | None = None
    verbosity: Literal["low", "medium", "high"] | None = None

    def variables_among(self, known: Set[str]) -> dict[str, Any]:
        """Returns those wishes that a template has a variable for."""
        efforts = self.reasoning_effort, self.reasoning.effort, self.think
        effort = next((each for each in efforts if isinstance(each, str)), None)
        switches = (
            self.enable_thinking,
            self.think,
            self.reasoning.enabled,
            self.thinking and self.thinking.type == "enabled",
            effort and effort not in ("none", "minimal"),
        )
        thinks = next((each for each in switches if isinstance(each, bool)), None)
        wishes: dict[str, Any] = dict.fromkeys(_SWITCHES, thinks)
        # A template with a switch may refuse an effort that means "off".
        wishes["reasoning_effort"] = None if known & _SWITCHES and not thinks else effort
        wishes["verbosity"] = self.verbosity
        return {key: wish for key, wish in wishes.items() if key in known and wish is not None}
