"""The float tensors of a language model: what goes into each matrix, and what comes out."""

from dataclasses import replace
from pathlib import Path

from edgekit._arrays import Array
from edgekit._bundle.folder import Bundle
from edgekit._bundle.manifest import Layer
from edgekit._errors import BundleError
from edgekit._files import read_text
from edgekit._progress import track
from edgekit._schema import validate
from edgekit._text.chat_template import template_of
from edgekit._text.chunked_decoder import decode_part
from edgekit._text.decoder_state import Chunk, by_name, lasting_arrays
from edgekit._text.tokenizer import Tokenizer
from edgekit._vision.preprocess import normalized
from edgekit_converters.diff.comparison import Comparison, LayerError
from edgekit_converters.recipe import Settings
from edgekit_converters.text import corpus, planning
from edgekit_converters.text.encoder import Encoder
from edgekit_converters.text.evaluation import float_source
from edgekit_converters.text.float_model import FloatModel, Linear
from edgekit_converters.text.forward import Forward, exact
from edgekit_zoo.graphs.drawings import drawing

_WINDOW_TOKENS = 128
_SEED = 50_000


class _Recorder:
    """A product that keeps its tensors, under the names that they have in the graph."""

    def __init__(self, layers: list[Layer]) -> None:
        self._layers = {layer.name: layer for layer in layers if layer.outputs}
        self.truths: dict[str, Array] = {}

    def __call__(self, linear: Linear, inputs: Array) -> Array:
        outputs = exact(linear, inputs)
        if layer := self._layers.get(linear.name):
            self.truths[layer.inputs[0]] = inputs[None]
            self.truths[layer.outputs[0]] = outputs[None] + (
                0 if linear.bias is None else linear.bias
            )
        return outputs


def text_errors(
    bundle: Bundle,
    data: Path | None,
    source: str | None,
    base: str | None,
    count: int,
    scratch: Path,
) -> list[LayerError]:
    """Of the graph that decodes. The first position is massive, and would hide all the others."""
    manifest, text = bundle.manifest, bundle.runnable.text
    model = float_source(manifest.source, source, base)
    idle = {"block_size": 32, "rotate": False, "inner_mix": 0, "target_kl": 0}
    known = {key: value for key, value in manifest.recipe.items() if key in Settings.model_fields}
    settings = validate(Settings, idle | known, "The bundle's recipe", BundleError)
    rewritten = replace(model, passes=planning.passes(model.spec, settings))

    size, path = min(_WINDOW_TOKENS, text.context_length), data or corpus.BUILT_IN_VERIFICATION
    tokenizer = Tokenizer(read_text(bundle.folder / text.tokenizer), text.tokenizer)
    passages = corpus.read_corpus(path, template_of(text) if data else None)
    windows = corpus.Windows(tokenizer, text.vocab_size, size).sampled(passages, str(path), count)

    part, forward = decode_part(bundle.runnable), Forward(model.spec, text.context_length)
    layers = [layer for layer in manifest.layers if layer.name.startswith("layers.")]
    comparison = Comparison(bundle.folder, part, layers, scratch)
    for window in track(windows, "Comparing"):
        recorder = _Recorder(layers)
        hidden = forward.embed(rewritten.embedding().weight, window[None])
        for index in range(len(model.spec.layers)):
            hidden = forward.layer(rewritten.layer(index), hidden, recorder)
        chunk = Chunk(text, window.shape, len(window))
        chunk.fill(window, 0)
        inputs = by_name(part.inputs, lasting_arrays(text, text.context_length) | chunk.arrays)
        comparison.add(inputs, recorder.truths, {}, {}, counted=(slice(None), slice(1, None)))
    return [*_encoder_errors(bundle, rewritten, scratch), *comparison.errors()]


def _encoder_errors(bundle: Bundle, model: FloatModel, scratch: Path) -> list[LayerError]:
    """On one drawn tile."""
    manifest, tiling = bundle.manifest, bundle.runnable.text.tiling
    if not (tiling and model.spec.encoder):
        return []
    [part] = (p for p in manifest.parts if p.name == manifest.plans["encode_tile"][0].part)
    layers = [layer for layer in manifest.layers if layer.name.startswith("encoder.")]
    recorder, tile = _Recorder(layers), normalized(drawing(_SEED, tiling.tile_size), tiling)
    Encoder(model, model.spec.encoder).encode(tile, recorder)
    comparison = Comparison(bundle.folder, part, layers, scratch)
    comparison.add({part.inputs[0].name: tile}, recorder.truths, {}, {})
    return comparison.errors()
