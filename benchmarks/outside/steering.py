"""A model without weights that means to write a given text, as far as its grammar lets it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from edgekit.binding.libraries.tokenizer import Tokenizer
from edgekit.binding.library import Role
from edgekit.binding.model import libraries_of, options_for
from edgekit.common.arrays import Array
from edgekit.llm.session import Session

_OF_WEIGHTS = "kv_cache", "recurrent_states", "tiling"
#: Gives a bonus to some tokens' logits, after the tokens of the reply so far.
Wish = Callable[[Sequence[int]], Mapping[int, float]]


def text_record(
    template: str, tokenizer: tokenizers.Tokenizer, stops: Sequence[str]
) -> dict[str, Any]:
    """Returns the least that a manifest's ``text`` needs. ``stops`` may name absent tokens."""
    return {
        "chat_template": template,
        "stop_ids": [token for token in map(tokenizer.token_to_id, stops) if token is not None],
        "vocab_size": tokenizer.get_vocab_size(),
        **dict.fromkeys(("chunk", "context_length", "max_context_length"), 1 << 14),
    }


class _Decoder:
    """A lent runtime whose logits are seeded noise, and what is wished for."""

    processor, chunk = "cpu", 1 << 16
    caches: Sequence[Array] = ()
    states: Sequence[Array] = ()

    def __init__(self) -> None:
        self.wish: Wish = lambda said: {}
        self.prompt_length = 0
        self._ids: list[int] = []

    def compute(self, inputs: Array, first_slot: int, output: Array, is_cancelled: Any) -> None:
        self._ids[first_slot:] = inputs.tolist()
        if output.size:
            output[:] = np.random.default_rng(len(self._ids)).random(output.shape)
            for token, bonus in self.wish(self._ids[self.prompt_length :]).items():
                output[-1, token] += bonus

    def another(self) -> "_Decoder":
        return _Decoder()


class SteeredSession(Session):
    def __init__(
        self, text: Mapping[str, Any], tokenizer: Tokenizer | Path, **settings: Any
    ) -> None:
        """``text`` is a manifest's. With the path of a tokenizer, the library's crate answers."""
        in_crate = isinstance(tokenizer, Path)
        path = tokenizer if isinstance(tokenizer, Path) else Path("tokenizer.json")
        shown = {key: value for key, value in text.items() if key not in _OF_WEIGHTS}
        manifest = {
            "task": "text",
            "text": {**shown, "tokenizer": path.name},
            "parts": [{"name": "decoder", "runtime": "lent"}],
            "plans": {"decode": [{"part": "decoder"}]},
        }
        options = options_for(manifest, settings)
        options.host.contents.answers_questions = not in_crate
        libraries = libraries_of(None if isinstance(tokenizer, Path) else tokenizer)
        super().__init__(path.parent, manifest, libraries, options)
        self._decoder = _Decoder()
        self.attach(Role.DECODER, self._decoder)
        self._stop_ids = self.run("describe", {})["stop_ids"]

    @cached_property
    def _spellings(self) -> list[bytes]:
        each = (self.run("token_bytes", {"ids": [token]}) for token in range(self.vocab_size))
        return [bytes(result["bytes"][0]) for result in each]

    def mean_text(self, text: str, request: Mapping[str, Any]) -> None:
        """Makes the reply to a request prefer the longest token that goes on with the text."""
        whole, spellings = text.encode(), self._spellings
        lengths = set(map(len, spellings))
        by_spelling = defaultdict[bytes, list[int]](list)
        for token, spelling in enumerate(spellings):
            by_spelling[spelling].append(token)

        def wish(tokens: Sequence[int]) -> dict[int, float]:
            said = b"".join(spellings[token] for token in tokens)
            rest = whole[len(said) :] if whole.startswith(said) else b""
            starts = {rest[:length] for length in lengths}
            return {token: 1000 * (1 + len(s)) for s in starts for token in by_spelling.get(s, ())}

        self._steer(wish, request)

    def mean_tokens(self, tokens: Sequence[int], request: Mapping[str, Any]) -> None:
        self._steer(lambda said: dict.fromkeys(tokens[len(said) : len(said) + 1], 1000), request)

    def _steer(self, wish: Wish, request: Mapping[str, Any]) -> None:
        """With nothing left to wish for, the model ends its reply if it may."""
        self.reset()
        self._decoder.prompt_length = len(self.run("prompt", request)["ids"])
        self._decoder.wish = lambda said: {**dict.fromkeys(self._stop_ids, 500), **wish(said)}
