"""From a reply's tokens, as they come, to its reasoning, its text and its calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from edgekit.llm.constraints.matching import Constraint, Vocabulary
from edgekit.llm.prompts.tokenizer import Tokenizer
from edgekit.llm.reasoning import ReasoningSplitter, Tags
from edgekit.llm.replies import FinishReason, Request
from edgekit.llm.shaping import Toolbox, constraint_of, has_form
from edgekit.llm.text_stream import Detokenizer, StopStrings
from edgekit.llm.tools.calls import CallSplitter
from edgekit.llm.tools.definitions import ToolCall

#: How a token is spelled can depend on a few tokens before it.
_LEADING_TOKENS = 8


@dataclass(frozen=True)
class Ending:
    reason: FinishReason
    calls: list[ToolCall] = field(default_factory=list)
    #: Why a reply that the model ended does not have its form.
    fault: str = ""


class ReplyReader:
    def __init__(
        self,
        tokenizer: Tokenizer,
        prompt_ids: Sequence[int],
        *,
        continues: bool,
        stops: Sequence[str],
        tags: Tags | None,
        toolbox: Toolbox | None,
        on_reasoning: Callable[[str], object] | None,
    ) -> None:
        """With ``continues``, the reply goes on from the prompt's own text."""
        lead = prompt_ids[-_LEADING_TOKENS:]
        self._detokenizer = Detokenizer(tokenizer.decode, lead if continues else [])
        self._stops, self._on_reasoning = StopStrings(stops, tokenizer.added_tokens), on_reasoning
        # The text of a reply leaves out special tokens, which these tags may be.
        markup = "".join(tags or ()) + (repr(toolbox.format) if toolbox else "")
        self._tags = {
            t.id: t.spelling for t in tokenizer.added_tokens if t.special and t.spelling in markup
        }
        self.prompt_end = (
            "".join(self._tags.get(n) or tokenizer.decode([n]) for n in lead) if tags else ""
        )
        self._reasoning = ReasoningSplitter(tags, self.prompt_end)
        self.calls = CallSplitter(toolbox.format, toolbox.tools) if toolbox else None
        self._toolbox, self._reasoning_tags, self._is_held = toolbox, tags, False
        self.thoughts: list[str] = []
        self.pieces: list[str] = []

    def hold(self, request: Request, vocabulary: Vocabulary) -> Constraint:
        """Holds the reply to a request's form and tools, and returns what the sampler follows."""
        self._is_held = has_form(request)
        tags = self._reasoning_tags
        return constraint_of(request, self._toolbox, vocabulary, tags, self.prompt_end)

    def ending(self, reason: FinishReason) -> Ending:
        """Judges the whole reply, after ``flush``. ``reason`` is why its tokens ended."""
        calls = self.calls.calls() if self.calls else []
        if self.has_stopped:  # What a stop string has cut short does not have its form.
            reason = "length" if self._is_held else "stop"
        if reason == "stop" and calls != []:
            return Ending("tool_calls", calls) if calls else Ending("length")
        return Ending(reason)

    @property
    def has_stopped(self) -> bool:
        """Says whether a stop string has come."""
        return self._stops.stopped

    def push(self, token: int) -> list[str]:
        """Returns the pieces of the answer that are now safe to show."""
        piece = self._stops.push(self._detokenizer.push(token) + self._tags.get(token, ""), token)
        return self._shown(*self._reasoning.push(piece))

    def flush(self) -> list[str]:
        last = self._stops.push(self._detokenizer.flush()) + self._stops.flush()
        shown = self._shown(*self._reasoning.push(last)) + self._shown(*self._reasoning.flush())
        return shown + self._kept(self.calls.flush() if self.calls else "")

    def _shown(self, thought: str, answer: str) -> list[str]:
        self.thoughts.append(thought)
        if thought and self._on_reasoning:
            self._on_reasoning(thought)
        return self._kept(self.calls.push(answer) if self.calls else answer)

    def _kept(self, piece: str) -> list[str]:
        self.pieces.append(piece)
        return [piece] if piece else []
