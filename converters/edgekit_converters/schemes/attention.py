"""Whether a model's attention is computed in integers."""

from edgekit_converters.calibration.attention_harm import attention_kl
from edgekit_converters.calibration.corpus import (
    BUILT_IN_CALIBRATION,
    WINDOW_TOKENS,
    Windows,
    read_corpus,
)
from edgekit_converters.recipe import QUANTIZATIONS
from edgekit_converters.schemes.decoder import DecoderConversion

#: It may add 0.001. One window only estimates that, so a fifth is kept in hand.
_MOST_KL = 0.0008


def takes_scaled_cache(job: DecoderConversion) -> bool:
    """Follows the recipe's ``kv_cache``. Without one, a quantized model takes it if it bears it."""
    settings, checkpoint = job.settings, job.checkpoint
    if settings.kv_cache:
        return settings.kv_cache == "int8"
    if QUANTIZATIONS[settings.quant].bits > 8 or not checkpoint.spec.attentions:
        return False
    size = min(WINDOW_TOKENS, settings.context)
    windows = Windows(checkpoint.tokenizer, checkpoint.spec.vocab_size, size)
    [ids] = windows.sampled(read_corpus(BUILT_IN_CALIBRATION, None), "the built-in text", 1)
    record = job.scratch.folder / "attention" / "kl.txt"

    def measure() -> None:
        record.write_text(repr(attention_kl(job.model, ids, settings.context)), encoding="utf-8")

    key = "attention", checkpoint.source.sha256, job.model.passes, ids.tolist(), settings.context
    job.cache.fill(record.parent, f"Integer attention of {checkpoint.source.name}", key, measure)
    return float(record.read_bytes()) <= _MOST_KL
