"""A decoder in which every shape is fixed, as the Neural Engine needs.

It has the functions ``prefill`` and ``decode``, which share their weights and their states. No
slice depends on a position: a product with one-hot rows puts the new entries into the cache.
"""

import tempfile
from pathlib import Path
from typing import Any

import coremltools
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Function, types

from edgekit_converters.emitters.coreml import package
from edgekit_converters.emitters.coreml.ops import CoreMlOps
from edgekit_converters.models.stored_decoder import StoredDecoder
from edgekit_converters.recipe import DecoderSettings


class _FixedOps(CoreMlOps):
    """A token of padding has the position -1, which writes to no slot."""

    def __init__(self, model: StoredDecoder, context: int, inputs: dict[str, Any]) -> None:
        self._inputs, slots = inputs, np.arange(context, dtype=np.int32)
        super().__init__(model, context, mb.maximum(x=inputs["positions"], y=0), slots)
        self._writes = mb.cast(x=mb.equal(x=slots[:, None], y=inputs["positions"]), dtype="fp16")
        written = mb.reduce_sum(x=self._writes, axes=[1], keep_dims=True)
        self._kept = mb.sub(x=np.float16(1), y=written)

    def cached(self, role: str, index: int, entries: Any) -> Any:
        state = self._inputs[f"{role}Cache{index}"]
        earlier = mb.mul(x=mb.read_state(input=state), y=self._kept)
        whole = mb.add(x=earlier, y=mb.matmul(x=self._writes, y=entries))
        return mb.coreml_update_state(state=state, value=whole)


def _function(model: StoredDecoder, context: int, tokens: int) -> Function:
    shapes = {"inputIds": (1, tokens), "positions": (tokens,)}
    specs = {name: mb.placeholder(shape, types.int32) for name, shape in shapes.items()}
    for index, attention in enumerate(model.spec.attentions):
        shape = 1, attention.kv_heads, context, attention.head_dim
        for role in ("key", "value"):
            specs[f"{role}Cache{index}"] = mb.state_tensor_placeholder(shape, types.fp16)
    with Function(specs, opset_version=package.OPSET) as function:
        ops = _FixedOps(model, context, function.inputs)
        function.set_outputs([ops.logits(function.inputs["inputIds"])])
    return function


def build(path: Path, model: StoredDecoder, settings: DecoderSettings) -> dict[str, Any]:
    functions = coremltools.utils.MultiFunctionDescriptor()
    with tempfile.TemporaryDirectory() as scratch:
        for name, tokens in (("prefill", settings.chunk), ("decode", 1)):
            alone = Path(scratch, f"{name}.mlpackage")
            fields = package.save(_function(model, settings.context, tokens), alone)
            functions.add_function(str(alone), "main", name)
        functions.default_function_name = "decode"
        coremltools.utils.save_multifunction(functions, str(path))
    return fields
