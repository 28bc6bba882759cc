"""Telling a model's reasoning from its answer, as both come."""

from typing import Literal, NamedTuple


class Tags(NamedTuple):
    open: str
    close: str


#: Those of most families, of Gemma 4, and of Ministral.
KNOWN_TAGS = (
    Tags("<think>", "</think>"),
    Tags("<|channel>thought", "<channel|>"),
    Tags("[THINK]", "[/THINK]"),
)


def tags_in(template: str) -> Tags | None:
    return next((tags for tags in KNOWN_TAGS if tags.close in template), None)


class ReasoningSplitter:
    """Reasoning counts only at the start of a reply. Later tags are part of the answer."""

    def __init__(self, tags: Tags | None, prompt_end: str, *, has_gap: bool = True) -> None:
        """``tags`` are those that the model knows. Its prompt may have opened them.

        With ``has_gap``, line breaks after the reasoning are no part of the answer.
        """
        self._has_gap = has_gap
        self._open, self._close = tags or ("", "")
        self._phase: Literal["start", "reasoning", "gap", "answer"] = "answer"
        if tags:
            self._phase = "reasoning" if prompt_end.rstrip().endswith(self._open) else "start"
        self._held, self._has_begun = "", False

    def push(self, piece: str) -> tuple[str, str]:
        """Returns the reasoning and the answer that are now safe to show."""
        text, thought, self._held = self._held + piece, "", ""
        if self._phase == "start":
            if (bare := text.lstrip()).startswith(self._open):
                self._phase, text = "reasoning", bare.removeprefix(self._open)
            elif self._open.startswith(bare):
                self._held, text = text, ""
            else:
                self._phase = "answer"
        if self._phase == "reasoning":
            thought, text = self._thought(text if self._has_begun else text.lstrip())
        if self._phase == "gap" and (text := text.lstrip("\n")):
            self._phase = "answer"
        return thought, text

    def flush(self) -> tuple[str, str]:
        return (self._held.rstrip(), "") if self._phase == "reasoning" else ("", self._held)

    def _thought(self, text: str) -> tuple[str, str]:
        """It holds back what may become the closing tag, and the spaces before that."""
        thought, closed, rest = text.partition(self._close)
        if closed:
            self._phase = "gap" if self._has_gap else "answer"
            return thought.rstrip(), rest
        begun = max(n for n in range(len(self._close)) if text.endswith(self._close[:n]))
        thought = text[: len(text) - begun].rstrip()
        self._held, self._has_begun = text[len(thought) :], self._has_begun or bool(thought)
        return thought, ""
