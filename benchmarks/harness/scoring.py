"""The eight windows of text on which language models are compared."""

from pathlib import Path

from edgekit.common.arrays import Array
from edgekit.llm.session import Session
from edgekit_converters.calibration.corpus import Windows, read_corpus
from edgekit_converters.evaluation.text import score_window
from edgekit_converters.models.float_decoder import FloatDecoder
from edgekit_converters.models.reference.ops import float_logits
from edgekit_converters.tasks.scoring.quality import Quality
from edgekit_zoo.text.checkpoint import Checkpoint

#: Each window of ids, with the float model's logits.
Scored = list[tuple[Array, Array]]


def scored_windows(checkpoint: Checkpoint, data: Path) -> Scored:
    cutter = Windows(checkpoint.tokenizer, checkpoint.spec.vocab_size, 512)
    windows = cutter.leading(read_corpus(data, None), str(data), 8)
    truths = float_logits(FloatDecoder(checkpoint.spec, checkpoint.weights), windows, 512)
    return list(zip(windows, truths, strict=True))


def quality_of(decoder: Session, windows: Scored) -> Quality:
    quality = Quality()
    for window, truth in windows:
        score_window(quality, decoder, window, truth)
    return quality
