"""The gate for a model that sees: its answers about pictures, scored by the float model too."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from PIL import Image

from edgekit.bundle.folder import CompiledDecoder
from edgekit.bundle.verification import Verification
from edgekit.common.arrays import Array
from edgekit.common.host import checked_threads
from edgekit.common.progress import track
from edgekit.files.schema import changed
from edgekit.llm.loading import open_decoder
from edgekit.llm.prompts.chat import chat_of
from edgekit.llm.prompts.pictured import PicturedChat, TileEncoder
from edgekit.llm.prompts.tokenizer import Tokenizer
from edgekit.llm.session import Session
from edgekit.vision.pictures import Picture
from edgekit.vision.preprocess import normalized
from edgekit_converters.models.float_decoder import FloatDecoder
from edgekit_converters.models.reference.ops import NumpyOps
from edgekit_converters.tasks.scoring.quality import Quality
from edgekit_converters.verification.gate import judged
from edgekit_zoo.blocks import apply_blocks
from edgekit_zoo.vision.drawings import drawing

_QUESTION = [{"role": "user", "content": "Describe this picture."}]
_ANSWER_TOKENS = 48
_DRAWINGS = range(30_000, 30_003)


class Answers:
    """The bundle answers greedily, and both models score that answer. A picture is one tile."""

    def __init__(
        self,
        model: CompiledDecoder,
        source: FloatDecoder,
        tokenizer: Tokenizer,
        threads: int | None = None,
    ) -> None:
        text, chat = model.text, chat_of(model.text, tokenizer)
        assert text.tiling and chat
        encoder = TileEncoder(model, threads=checked_threads(threads))
        self._chat = PicturedChat(text.tiling, chat, encoder, text.context_length)
        decoder = open_decoder(model, threads=threads)
        self._session, self.processor = Session(decoder), decoder.processor
        self._source, self._ops = source, NumpyOps(source.spec, text.context_length)
        self._stop_ids, self.quality = text.stop_ids, Quality()

    def add(self, picture: Picture) -> None:
        prompt, answer = self._chat.prompt(_QUESTION, [picture], 1), []
        for token, _ in self._session.tokens(prompt, _ANSWER_TOKENS):
            answer.append(token)
            if token in self._stop_ids:
                break
        keys = prompt.keys + answer[:-1]
        logits = self._session.cache.logits(keys, rows=len(answer), embed=prompt.embed)
        self.quality.add(logits, self._float_logits(picture, answer), np.array(answer))

    def _float_logits(self, picture: Picture, answer: list[int]) -> Array:
        source, ops = self._source, self._ops

        def encode(tile: Image.Image) -> Array:
            blocks = source.encoder_blocks("Running the float encoder")
            return apply_blocks(blocks, ops, normalized(tile, self._chat.tiling))

        prompt = replace(self._chat, encoder=encode).prompt(_QUESTION, [picture], 1)
        assert prompt.embed is not None
        hidden = source.embedding()(ops, np.array([prompt.ids + answer[:-1]]))
        hidden[0, np.flatnonzero(np.array(prompt.keys) < 0)] = prompt.embed(min(prompt.keys))[0]
        hidden = apply_blocks(source.layers("Running the float model"), ops, hidden)
        return np.asarray(source.head()(ops, hidden[:, -len(answer) :])[0])


def with_pictures(
    on_text: Verification,
    model: CompiledDecoder,
    source: FloatDecoder,
    tokenizer: str,
    slow_on_cpu: bool,
) -> Iterator[Verification]:
    """Adds answers about pictures to a verification.

    The worse KL counts, so that much good text cannot hide a damaged encoder.
    """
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
    yield judged(changed(on_text, **figures))
