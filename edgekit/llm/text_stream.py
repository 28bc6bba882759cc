"""From tokens, one at a time, to pieces of text that never need taking back."""

import codecs
from collections.abc import Callable, Sequence

from edgekit.llm.prompts.control_tokens import FIRST_SURROGATE
from edgekit.llm.prompts.tokenizer import AddedToken

_INCOMPLETE = "\ufffd"  # What a decoder makes of the first bytes of a character.


class Detokenizer:
    """Decodes each token after the ones before it, and waits for split characters to end."""

    def __init__(self, decode: Callable[[Sequence[int]], str], context: Sequence[int] = ()) -> None:
        self._decode = decode
        # SentencePiece drops the space that starts a text, so some earlier text always leads.
        self._lead = list(context)
        self._lead_text = decode(context)
        self._pending: list[int] = []

    def push(self, token: int) -> str:
        self._pending.append(token)
        text = self._pending_text()
        if not text or text.endswith(_INCOMPLETE):
            return ""
        alone = self._decode(self._pending)
        if alone:
            self._lead, self._lead_text = self._pending, alone
        else:
            self._lead, self._lead_text = self._lead + self._pending, self._lead_text + text
        self._pending = []
        return text

    def flush(self) -> str:
        """Returns what was held back, without a last character that the end cut in two."""
        return self._pending_text().rstrip(_INCOMPLETE)

    def _pending_text(self) -> str:
        text = self._decode(self._lead + self._pending)
        if text.startswith(self._lead_text):
            return text[len(self._lead_text) :]
        return self._decode(self._pending)  # A stray byte spoils a whole run of byte tokens.


class ExactText:
    """Decodes tokens as the bytes that a grammar has matched, special tokens too.

    A tokenizer's own decoder may drop or respell some, such as the space that starts a text.
    """

    def __init__(self, bytes_of: Callable[[int], bytes]) -> None:
        self._bytes_of = bytes_of
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def push(self, token: int) -> str:
        return self._decoder.decode(self._bytes_of(token))

    def flush(self) -> str:
        """Returns nothing, as only a character that the end cut in two is held back."""
        return ""


class StopStrings:
    """Ends a text before the first stop string, and holds back what may become one.

    A reply's text leaves out special tokens. Those that a stop string spells pass through here as
    one lone surrogate each, which is matched and never shown.
    """

    def __init__(self, stops: Sequence[str], added_tokens: Sequence[AddedToken] = ()) -> None:
        named = [t for t in added_tokens if t.special and any(t.spelling in s for s in stops)]
        named.sort(key=lambda token: -len(token.spelling))
        self._marks = {token.id: chr(FIRST_SURROGATE + n) for n, token in enumerate(named)}
        marked = list(stops)
        for token in named:
            marked = [stop.replace(token.spelling, self._marks[token.id]) for stop in marked]
        self._stops = {*stops, *marked}
        self._unmarking = dict.fromkeys(map(ord, self._marks.values()))
        self._held = ""
        self.stopped = False

    def push(self, piece: str, token: int = -1) -> str:
        """Returns the text that is now safe to show. ``piece`` is the text that ``token`` added."""
        if self.stopped:
            return ""
        if not self._stops:
            return piece
        text = self._held + piece + self._marks.get(token, "")
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self.stopped, self._held = True, ""
            return text[: min(found)].translate(self._unmarking)
        ends = ((start, text[start:]) for start in range(len(text)))
        undecided = (start for start, end in ends if any(s.startswith(end) for s in self._stops))
        cut = next(undecided, len(text))
        self._held = text[cut:]
        return text[:cut].translate(self._unmarking)

    def flush(self) -> str:
        return self._held.translate(self._unmarking)
