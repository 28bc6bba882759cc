"""The gate for a model that sees: its answers about pictures, scored by the float model too."""

from collections.abc import Iterator

import numpy as np

from edgekit.binding.chat import chat_of
from edgekit.binding.libraries.tokenizer import Tokenizer
from edgekit.bundle.folder import CompiledDecoder
from edgekit.bundle.verification import Verification
from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.files.schema import changed
from edgekit.llm.loading import open_decoder
from edgekit.vision.pictures import Picture, open_picture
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
        self._chat, self._tiling = chat, text.tiling
        self._session = open_decoder(model, threads=threads, tokenizer=tokenizer)
        self.processor = self._session.processor
        self._source, self._ops = source, NumpyOps(source.spec, text.context_length)
        self._stop_ids, self.quality = text.stop_ids, Quality()

    def add(self, picture: Picture) -> None:
        pixels = np.asarray(open_picture(picture, self._tiling.tile_size))
        session = self._session

        def logits_after(ids: list[int]) -> Array:
            request = {"after": {"prompt": _QUESTION, "tiles": 1}, "ids": ids}
            return session.scored(request, len(ids) + 1, pictures=[pixels])

        answer = [int(logits_after([]).argmax())]
        while len(answer) < _ANSWER_TOKENS and answer[-1] not in self._stop_ids:
            if session.length + 1 >= session.context:
                break
            answer.append(int(session.extend(answer[-1:]).argmax()))
        logits = logits_after(answer[:-1])
        self.quality.add(logits, self._float_logits(pixels, answer), np.array(answer))

    def _float_logits(self, pixels: Array, answer: list[int]) -> Array:
        source, ops = self._source, self._ops
        ids, tile = self._chat.pictured(_QUESTION, pixels, 1)
        embeddings = apply_blocks(source.encoder_blocks("Running the float encoder"), ops, tile)
        hidden = source.embedding()(ops, np.array([ids + answer[:-1]]))
        hidden[0, np.flatnonzero(np.array(ids) == self._tiling.image_token_id)] = embeddings[0]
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
