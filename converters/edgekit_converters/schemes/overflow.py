"""Finding the norms and matrices of a decoder whose activations do not fit float16."""

from collections import defaultdict

import numpy as np

from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit_converters.calibration.corpus import BUILT_IN_CALIBRATION, Windows, read_corpus
from edgekit_converters.models.reference.ops import NumpyOps, final_states
from edgekit_converters.schemes.decoder import DecoderConversion
from edgekit_zoo.blocks import Attention, GatedMlp, Linear, RmsNorm

_LARGEST_HALF = float(np.finfo(np.float16).max)
_HEADROOM = 8  # Other text will give larger values than the sample did.
_WINDOWS, _WINDOW_TOKENS = 2, 128


class _Listener(NumpyOps):
    def __init__(self, job: DecoderConversion) -> None:
        super().__init__(job.model.spec, job.settings.context)
        self.largest: dict[str, float] = defaultdict(float)

    def linear(self, x: Array, linear: Linear) -> Array:
        return self._heard(linear.name, x, super().linear(x, linear))

    def rms_norm(self, x: Array, norm: RmsNorm) -> Array:
        return self._heard(norm.name, x, super().rms_norm(x, norm))

    def attend(self, queries: Array, keys: Array, values: Array, attention: Attention) -> Array:
        if max(np.abs(heads).max() for heads in (queries, keys, values)) > _LARGEST_HALF:
            raise InputError(
                f"The inputs of {attention.name} overflow float16, and attention on a GPU takes "
                "nothing wider. The cpu target takes this model."
            )
        return super().attend(queries, keys, values, attention)

    def _heard(self, name: str, inputs: Array, outputs: Array) -> Array:
        self.largest[name] = max(self.largest[name], np.abs(inputs).max(), np.abs(outputs).max())
        return outputs


def overflowing(job: DecoderConversion) -> set[str]:
    """Names what overflows float16, from a short run of the float model on calibration text."""
    spec, path = job.model.spec, job.settings.calibration or BUILT_IN_CALIBRATION
    size = min(_WINDOW_TOKENS, job.settings.context)
    cutter = Windows(job.checkpoint.tokenizer, spec.vocab_size, size)
    windows, ops = cutter.sampled(read_corpus(path, None), str(path), _WINDOWS), _Listener(job)
    norm = job.model.head().norm
    for hidden in final_states(job.model, windows, ops):
        norm(ops, hidden)
    found = {name for name, size in ops.largest.items() if size > _LARGEST_HALF / _HEADROOM}
    # An MLP multiplies its first matrix's outputs with each other, in their own type.
    mlps = (mlp for layer in spec.layers for mlp in layer.find(GatedMlp))
    return found | {mlp.reader.name for mlp in mlps if mlp.writer.name in found}
