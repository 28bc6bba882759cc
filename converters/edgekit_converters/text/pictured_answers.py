"""The gate for a model that sees: its answers about pictures, scored by the float model too."""

from collections.abc import Callable, Iterator

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle.folder import Runnable
from edgekit._bundle.manifest import Verification
from edgekit._host import checked_threads
from edgekit._progress import track
from edgekit._text.chat import chat_of
from edgekit._text.loading import open_decoder
from edgekit._text.pictured import PicturedChat, PicturedPrompt, TileEncoder
from edgekit._text.prefix_cache import PrefixCache
from edgekit._text.tokenizer import Tokenizer
from edgekit._vision.pictures import Picture
from edgekit._vision.preprocess import normalized
from edgekit_converters.gate import judged
from edgekit_converters.text.encoder import Encoder
from edgekit_converters.text.float_model import FloatModel
from edgekit_converters.text.forward import Forward
from edgekit_converters.text.quality import Quality
from edgekit_zoo.graphs.drawings import drawing

_QUESTION = [{"role": "user", "content": "Describe this picture."}]
_ANSWER_TOKENS = 48
_DRAWINGS = range(30_000, 30_003)


class Answers:
    """The bundle answers greedily, and both models score that answer. A picture is one tile."""

    def __init__(
        self, model: Runnable, source: FloatModel, tokenizer: Tokenizer, threads: int | None = None
    ) -> None:
        text, chat = model.text, chat_of(model.text, tokenizer)
        assert text.tiling and chat and source.spec.encoder
        self._source, self._text, self._tiling = source, text, text.tiling
        self._float_encoder = Encoder(source, source.spec.encoder)
        self._chat = PicturedChat(text.tiling, chat, text.context_length)
        decoder = open_decoder(model, threads=threads)
        self._cache, self.processor = PrefixCache(decoder), decoder.processor
        self._encoder = TileEncoder(model, threads=checked_threads(threads))
        self.quality = Quality()

    def add(self, picture: Picture) -> None:
        prompt = self._chat.prompt(_QUESTION, [picture], 1)
        logits, answer = self._answer(prompt, lambda key: self._encoder(prompt.tiles[key]))
        self.quality.add(logits, self._float_logits(prompt, answer), np.array(answer))

    def _answer(
        self, prompt: PicturedPrompt, embed: Callable[[int], Array]
    ) -> tuple[Array, list[int]]:
        rows: list[Array] = []
        answer: list[int] = []
        room = min(_ANSWER_TOKENS, self._text.context_length - len(prompt.ids))
        while not answer or (len(answer) < room and answer[-1] not in self._text.stop_ids):
            rows.append(self._cache.logits([*prompt.keys, *answer], embed=embed)[0].copy())
            answer.append(int(rows[-1].argmax()))
        return np.stack(rows), answer

    def _float_logits(self, prompt: PicturedPrompt, answer: list[int]) -> Array:
        source, [tile] = self._source, prompt.tiles.values()
        forward = Forward(source.spec, self._text.context_length)
        hidden = forward.embed(source.embedding().weight, np.array([[*prompt.ids, *answer[:-1]]]))
        places = np.flatnonzero(np.array(prompt.ids) == self._tiling.image_token_id)
        hidden[0, places] = self._float_encoder.encode(normalized(tile, self._tiling))
        for index in range(len(source.spec.layers)):
            hidden = forward.layer(source.layer(index), hidden)
        return np.asarray(forward.logits(source.head(), hidden[:, -len(answer) :])[0])


def with_pictures(
    on_text: Verification, model: Runnable, source: FloatModel, tokenizer: str, slow_on_cpu: bool
) -> Iterator[Verification]:
    """The worse KL counts, so that much good text cannot hide a damaged encoder."""
    answers = Answers(model, source, Tokenizer(tokenizer, "The tokenizer"))
    drawings = _DRAWINGS[:1] if slow_on_cpu and answers.processor == "cpu" else _DRAWINGS
    for seed in track(drawings, "Verifying on pictures"):
        answers.add(drawing(seed, 512))
    seen = answers.quality
    tokens = on_text.tokens + seen.tokens
    agreed = (on_text.top1_agreement or 0) * on_text.tokens + seen.top1_agreement * seen.tokens
    kls = "not finite", "not finite"
    if finite := on_text.kl is not None and seen.kl is not None:
        kls = f"{on_text.kl:.2g}", f"{seen.kl:.2g}"
    scope = "KL was {} on the text, and {} on answers about drawn pictures".format(*kls)
    figures = {
        "data": f"{on_text.data} and drawn pictures",
        "tokens": tokens,
        "samples": len(drawings),
        "kl": max(on_text.kl or 0, seen.kl or 0) if finite else None,
        "top1_agreement": agreed / tokens,
        "scope": f"{on_text.scope}; {scope}" if on_text.scope else scope,
    }
    yield judged(on_text.model_copy(update=figures))
