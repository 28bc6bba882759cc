"""Everything that can be decided or refused before the long work begins."""

import math
from dataclasses import dataclass

from edgekit._arrays import Array
from edgekit._errors import InputError
from edgekit._text.chat_template import ChatTemplate
from edgekit_converters.recipe import (
    DEFAULT_CONTEXT,
    QUANTIZATIONS,
    Recipe,
    Settings,
    unused_options,
)
from edgekit_converters.targets import Target, TextBackend, all_targets
from edgekit_converters.text import corpus
from edgekit_converters.text.corpus import Calibration, Windows, read_corpus
from edgekit_converters.text.float_model import Pass
from edgekit_converters.text.passes.mix_inner import MixInner
from edgekit_converters.text.passes.rotate import Rotate
from edgekit_converters.text.verification import VERIFICATION_WINDOWS
from edgekit_zoo.checkpoint import Checkpoint
from edgekit_zoo.spec import DecoderSpec

DEFAULT_CHUNK = 128

_MOST_SHARED_TEXT = 0.25


def settle(recipe: Recipe, quant: str, target: Target, spec: DecoderSpec) -> Settings:
    backend = target.text
    assert backend is not None
    if spec.encoder and not backend.add_encoder:
        able = ", ".join(t.name for t in all_targets() if t.text and t.text.add_encoder)
        raise InputError(f"The {target.name} target has no picture encoder. These have: {able}.")
    if recipe.kv_cache == "int8" and not backend.has_int8_cache:
        able = ", ".join(t.name for t in all_targets() if t.text and t.text.has_int8_cache)
        raise InputError(f"The {target.name} target has no int8 KV cache. These have: {able}.")
    backend.check(spec)
    longest = longest_context(spec, backend)
    if recipe.context and recipe.context > longest:
        limit = f" on {target.name}, which has no sliding window" * (longest < spec.max_context)
        raise InputError(
            f"A context of {recipe.context} is more than this model's {longest} tokens{limit}."
        )
    if recipe.rotate and not Rotate.applies_to(spec):
        raise InputError(
            f"{spec.architecture} has norms after its blocks, so it cannot be rotated."
        )
    may_rotate = Rotate.applies_to(spec) and not (backend.own_layers and spec.tied)
    if recipe.rotate and not may_rotate:
        raise InputError(f"On {target.name}, a model with a tied embedding cannot be rotated.")
    if spec.encoder is None:
        recipe.refuse({"tiles"}, "a model that takes no pictures")
    quantization = QUANTIZATIONS[quant]
    # An int8 cache rounds too, so not even float weights meet a stricter bar than w8's.
    bar = (
        QUANTIZATIONS["w8"] if recipe.kv_cache == "int8" and quantization.bits > 8 else quantization
    )
    # A picture takes up to some 1,100 tokens.
    context = DEFAULT_CONTEXT * (2 if spec.encoder else 1)
    rotate = recipe.rotate is not False and may_rotate
    # With 128, ONNX Runtime's AVX-512 kernel sums an odd last row in another order. An int8 cache
    # has no such difference, and with 64 speculation then changes no bit of the logits.
    long_block = 64 if recipe.kv_cache == "int8" else 128
    defaults = {
        "context": min(context, longest),
        "chunk": DEFAULT_CHUNK,
        "max_kl": bar.max_kl,
        "min_agreement": bar.min_agreement,
        # Long blocks are faster, but outliers and 4-bit codes need short ones.
        "block_size": long_block if rotate and quantization.bits == 8 else 32,
        "inner_mix": quantization.inner_mix,
        "target_kl": quantization.target_kl,
        **backend.defaults,
    }
    decided = {"quant": quant, "rotate": rotate} | ({"inner_mix": 0} if backend.own_layers else {})
    given = recipe.model_dump(exclude_none=True, exclude_unset=True)
    return Settings(**{**defaults, **given, **decided})


def longest_context(spec: DecoderSpec, backend: TextBackend) -> int:
    windows = [layer.window for layer in spec.layers if layer.window and not backend.slides]
    return min([spec.max_context, *windows])


def passes(spec: DecoderSpec, settings: Settings) -> list[Pass]:
    chosen: list[Pass] = []
    options = QUANTIZATIONS[settings.quant].options
    if "rotate" in options and settings.rotate:
        chosen.append(Rotate(spec))
    if "inner_mix" in options and settings.inner_mix:
        chosen.append(MixInner(settings.inner_mix))
    return chosen


@dataclass(frozen=True)
class Texts:
    calibration: Calibration | None
    verification: list[Array]


def read_texts(checkpoint: Checkpoint, settings: Settings, template: ChatTemplate | None) -> Texts:
    size = min(corpus.WINDOW_TOKENS, settings.context)
    windows = Windows(checkpoint.tokenizer, checkpoint.spec.vocab_size, size)
    scale = corpus.WINDOW_TOKENS // size  # Short windows are made up for by their number.

    path = settings.verify_data or corpus.BUILT_IN_VERIFICATION
    text = read_corpus(path, _usable(template, built_in=settings.verify_data is None))
    verification = windows.sampled(text, str(path), VERIFICATION_WINDOWS * scale)
    if "calibration" in unused_options(settings.quant, settings.kv_cache):
        return Texts(None, verification)

    path = settings.calibration or corpus.BUILT_IN_CALIBRATION
    calibration_text = read_corpus(path, _usable(template, built_in=settings.calibration is None))
    if corpus.repeated_share(text, calibration_text) > _MOST_SHARED_TEXT:
        raise InputError(
            f"The verification text repeats the calibration text ({path}), so it would prove "
            "nothing. Give --verify-data some other text."
        )
    calibration = windows.calibration(calibration_text, str(path), settings.calibration_windows)
    return Texts(calibration, verification)


def _usable(template: ChatTemplate | None, *, built_in: bool) -> ChatTemplate | None:
    """The built-in conversations go in as plain text if the template cannot take them."""
    if template and built_in:
        try:
            turns = [{"role": role, "content": "Hello"} for role in ("user", "assistant") * 2]
            template.render(turns, reply=False)
        except InputError:
            return None
    return template


def least_bundle_bytes(spec: DecoderSpec, settings: Settings) -> int:
    weights = sum(math.prod(shape) for _, shape in spec.tensors())
    return weights * QUANTIZATIONS[settings.quant].bits // 8
