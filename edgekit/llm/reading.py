"""From a reply's tokens, as they come, to its reasoning, its text and its calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from edgekit.llm.constraints.matching import Constraint, Vocabulary
from edgekit.llm.prompts.tokenizer import Tokenizer
from edgekit.llm.reasoning import ReasoningSplitter, Tags
from edgekit.llm.replies import FinishReason, Request
from edgekit.llm.shaping import Shape, Toolbox
from edgekit.llm.text_stream import Detokenizer, ExactText, StopStrings
from edgekit.llm.tools.calls import CallSplitter
from edgekit.llm.tools.definitions import ToolCall
from edgekit.llm.tools.reader import read_calls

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
        self._text: Detokenizer | ExactText = Detokenizer(
            tokenizer.decode, lead if continues else []
        )
        self._stops, self._on_reasoning = StopStrings(stops, tokenizer.added_tokens), on_reasoning
        # The text of a reply leaves out special tokens, which these tags may be.
        markup = "".join(tags or ())
        self._spellings = {
            t.id: t.spelling for t in tokenizer.added_tokens if t.special and t.spelling in markup
        }
        self._prompt_end = (
            "".join(self._spellings.get(n) or tokenizer.decode([n]) for n in lead) if tags else ""
        )
        self._reasoning = ReasoningSplitter(tags, self._prompt_end)
        self._tokenizer, self._toolbox, self._tags = tokenizer, toolbox, tags
        self._shape: Shape | None = None
        self._calls: CallSplitter | None = None
        self._has_begun = False
        self.thoughts: list[str] = []
        self.pieces: list[str] = []

    def hold(self, request: Request, vocabulary: Vocabulary) -> Constraint:
        """Holds the reply to a request's form and tools, and returns what the sampler follows."""
        toolbox = self._toolbox
        shape = self._shape = Shape(request, toolbox, vocabulary, self._tags, self._prompt_end)
        self._text, self._spellings = ExactText(vocabulary.bytes_of), {}
        self._reasoning, self._calls = shape.reasoning_splitter(), shape.call_splitter()
        return shape.constraint

    def ending(self, reason: FinishReason) -> Ending:
        """Makes the last check, after ``flush``. ``reason`` is why the reply's tokens ended."""
        if (shape := self._shape) is None:
            return Ending("stop" if self.has_stopped else reason)
        if reason != "stop" and not self.has_stopped:
            return Ending(reason)
        if self._toolbox and self._calls and (self._calls.has_calls or shape.needs_call):
            try:
                text, format = self._calls.text_of_calls, self._toolbox.format
                return Ending("tool_calls", read_calls(text, format, shape.checkers))
            except ValueError as error:
                return self._failed(str(error))
        if shape.answer is None:
            return Ending("stop")
        if shape.answer.fault_of is None:
            return Ending("length" if self.has_stopped else "stop")
        fault = shape.answer.fault_of("".join(self.pieces))
        return self._failed(fault) if fault else Ending("stop")

    @property
    def has_stopped(self) -> bool:
        """Says whether a stop string has come."""
        return self._stops.stopped

    def push(self, token: int) -> list[str]:
        """Returns the pieces of the answer that are now safe to show."""
        piece = self._text.push(token) + self._spellings.get(token, "")
        if self._shape and not self._has_begun:
            piece, self._has_begun = self._first(piece, token, self._shape), True
        return self._shown(*self._reasoning.push(self._stops.push(piece, token)))

    def flush(self) -> list[str]:
        last = self._stops.push(self._text.flush()) + self._stops.flush()
        shown = self._shown(*self._reasoning.push(last)) + self._shown(*self._reasoning.flush())
        return shown + self._kept(self._calls.flush() if self._calls else "")

    def _failed(self, fault: str) -> Ending:
        """A reply that a stop string has cut short is only incomplete, so it names no fault."""
        return Ending("length", fault="" if self.has_stopped else fault)

    def _first(self, piece: str, token: int, shape: Shape) -> str:
        """Notes how a held reply begins, and returns its first piece."""
        if shape.reasoning_token not in (None, token):
            self._reasoning = ReasoningSplitter(None, "")
        # Free text loses the space that starts it, if the tokenizer's own decoder drops that.
        is_dropped = not shape.answer and piece == " " + self._tokenizer.decode([token])
        return piece[1:] if is_dropped else piece

    def _shown(self, thought: str, answer: str) -> list[str]:
        self.thoughts.append(thought)
        if thought and self._on_reasoning:
            self._on_reasoning(thought)
        return self._kept(self._calls.push(answer) if self._calls else answer)

    def _kept(self, piece: str) -> list[str]:
        self.pieces.append(piece)
        return [piece] if piece else []
