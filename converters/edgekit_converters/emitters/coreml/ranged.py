"""A decoder as swift-transformers calls it: any number of tokens, and the cache as two states.

A program can take a length only from a shape. The width of ``causalMask`` says at which slot these
tokens end, and its values are not read. swift-transformers makes it one wider than its tokens, so
that they start at slot 1. Rotary attention does not notice such a shift, as long as the empty slot
stays hidden. So a third state says which slots were written, and either width works.
"""

from pathlib import Path
from typing import Any

import coremltools
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Function, types

from edgekit_converters.emitters.coreml import package
from edgekit_converters.emitters.coreml.ops import HIDDEN, CoreMlOps
from edgekit_converters.models.stored_decoder import StoredDecoder
from edgekit_converters.recipe import DecoderSettings

#: swift-transformers fetches the tokenizer of this name from the Hub, unless it is given one.
_NAME_KEY = "co.huggingface.exporters.name"


def _corner(*places: Any) -> Any:
    """Each place is a number, or a tensor of one element that is known only at run time."""
    pieces = [np.array([place], np.int32) if isinstance(place, int) else place for place in places]
    return mb.concat(values=pieces, axis=0)


class _RangedOps(CoreMlOps):
    def __init__(self, model: StoredDecoder, context: int, inputs: dict[str, Any]) -> None:
        def size(name: str, axis: int) -> Any:
            return mb.slice_by_index(x=mb.shape(x=inputs[name]), begin=[axis], end=[axis + 1])

        self._inputs, self._end = inputs, size("causalMask", 3)
        self._start = mb.sub(x=self._end, y=size("inputIds", 1))
        every_slot = np.arange(context + 1, dtype=np.int32)
        new = {"begin": self._start, "end": self._end}
        slots = mb.slice_by_index(x=every_slot, begin=[0], end=self._end)
        super().__init__(model, context, mb.slice_by_index(x=every_slot, **new), slots)
        ones = mb.slice_by_index(x=np.ones(context + 1, np.float16), **new)
        written = self._updated("writtenSlots", ones, **new)
        empty = mb.sub(x=np.float16(1), y=mb.slice_by_index(x=written, begin=[0], end=self._end))
        self._empty_bias = mb.mul(x=empty, y=HIDDEN)

    def bias(self, window: int | None) -> Any:
        return mb.add(x=super().bias(window), y=self._empty_bias)

    def cached(self, role: str, index: int, entries: Any) -> Any:
        end = _corner(index + 1, 0, 0, self._end, 0)
        layer = {"end": end, "end_mask": [False, True, True, False, True]}
        update, begin = mb.expand_dims(x=entries, axes=[0]), _corner(index, 0, 0, self._start, 0)
        whole = self._updated(f"{role}Cache", update, begin=begin, **layer)
        in_use = mb.slice_by_index(x=whole, begin=[index, 0, 0, 0, 0], **layer)
        return mb.reshape(x=in_use, shape=[1, entries.shape[1], -1, entries.shape[3]])

    def _updated(self, name: str, update: Any, **region: Any) -> Any:
        state = self._inputs[name]
        updated = mb.slice_update(x=mb.read_state(input=state), update=update, **region)
        return mb.coreml_update_state(state=state, value=updated)


def build(path: Path, model: StoredDecoder, settings: DecoderSettings, name: str) -> dict[str, Any]:
    context, attentions = settings.context, model.spec.attentions
    tokens, rows, columns = (
        coremltools.RangeDim(1, most) for most in (context, context, context + 1)
    )
    caches = len(attentions), 1, attentions[0].kv_heads, context + 1, attentions[0].head_dim
    specs = {
        "inputIds": mb.placeholder((1, tokens.symbol), types.int32),
        "causalMask": mb.placeholder((1, 1, rows.symbol, columns.symbol), types.fp16),
        "keyCache": mb.state_tensor_placeholder(caches, types.fp16),
        "valueCache": mb.state_tensor_placeholder(caches, types.fp16),
        "writtenSlots": mb.state_tensor_placeholder((context + 1,), types.fp16),
    }
    with Function(specs, opset_version=package.OPSET) as function:
        ops = _RangedOps(model, context, function.inputs)
        function.set_outputs([ops.logits(function.inputs["inputIds"])])
    inputs = [
        coremltools.TensorType("inputIds", (1, tokens), np.int32),
        coremltools.TensorType("causalMask", (1, 1, rows, columns), np.float16),
    ]
    return package.save(function, path, {_NAME_KEY: name}, inputs=inputs)
