"""A picture encoder and its connector as one graph: a tile in, the decoder's embeddings out.

Its int8 products round each token with a scale of its own, so they need no calibration.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edgekit._bundle.manifest import Layer
from edgekit._progress import track
from edgekit_converters.onnx import matrices
from edgekit_converters.onnx.builder import CANNOT_SATURATE, CONTRIB, Builder, WeightFile
from edgekit_converters.quantizers.formats import FloatMatrix
from edgekit_converters.quantizers.rows import SEVEN_BITS, round_rows
from edgekit_converters.targets import Compiled
from edgekit_converters.text.encoder import Encoder
from edgekit_converters.text.float_model import Linear
from edgekit_converters.text.onnx_decoder import between
from edgekit_converters.text.schemes import Job


def with_encoder(decoder: Compiled, job: Job, folder: Path) -> Compiled:
    model, integer = job.model, job.settings.quant != "f32"
    assert model.spec.encoder is not None
    with (folder / "encoder.weights").open("wb") as file:
        graph = Builder("encoder", WeightFile(file))
        layers = _EncoderGraph(graph, Encoder(model, model.spec.encoder), integer).build()
    part = graph.save(folder).model_copy(update={"settings": CANNOT_SATURATE})
    return decoder.with_encoder(part, layers)


class _EncoderGraph:
    """Activations are ``[patches, channels]``."""

    def __init__(self, graph: Builder, encoder: Encoder, integer: bool) -> None:
        self._graph, self._encoder, self._integer = graph, encoder, integer
        self._records: list[Layer] = []

    def build(self) -> list[Layer]:
        graph, encoder, spec = self._graph, self._encoder, self._encoder.spec
        patches = encoder.patches()
        update = self._float_product(replace(patches, bias=None), self._patches())
        residual = graph.constant(patches.bias)
        for layer in track(range(spec.layers), "Writing the encoder"):
            linears = encoder.linears(layer)
            normed, residual = self._add_and_norm(residual, update, 2 * layer)
            qkv = graph.reshape(self._inner_product(linears["qkv"], normed), 1, spec.side**2, -1)
            heads = graph.ops("Split", qkv, used=[True] * 3, axis=-1, num_outputs=3)
            mixed = graph.op(f"{CONTRIB}.MultiHeadAttention", *heads, num_heads=spec.heads)
            update = self._inner_product(linears["out"], graph.reshape(mixed, spec.side**2, -1))
            normed, residual = self._add_and_norm(residual, update, 2 * layer + 1)
            inner = graph.op(f"{CONTRIB}.FastGelu", self._inner_product(linears["up"], normed))
            update = self._inner_product(linears["down"], inner)
        normed, _ = self._add_and_norm(residual, update, -1)

        across, width = spec.side // spec.shuffle, encoder.model.spec.hidden_size
        rows = graph.reshape(normed, across, spec.shuffle, across, -1)
        squares = graph.reshape(graph.op("Transpose", rows, perm=[0, 2, 1, 3]), across**2, -1)
        embeddings = self._product(encoder.connector(), squares)
        graph.output(embeddings, "embeddings", "float32", [across**2, width])
        return self._records

    def _patches(self) -> ir.Value:
        graph, spec = self._graph, self._encoder.spec
        side, patch = spec.side, spec.patch_size
        tile = graph.input("pixels", "float32", [1, 3, spec.tile_size, spec.tile_size])
        if side * patch < spec.tile_size:
            bounds = ([0, 0], [side * patch] * 2, [2, 3])
            tile = graph.op("Slice", tile, *(graph.constant(pair, np.int64) for pair in bounds))
        cells = graph.reshape(tile, 3, side, patch, side, patch)
        return graph.reshape(graph.op("Transpose", cells, perm=[1, 3, 0, 2, 4]), side**2, -1)

    def _add_and_norm(self, residual: ir.Value, update: ir.Value, index: int) -> list[ir.Value]:
        """The normalised sum, and the sum.

        Given a batch dimension, the runtime fuses the two into a kernel of under half the speed.
        """
        graph, epsilon = self._graph, self._encoder.spec.norm_eps
        total = graph.op("Add", update, residual)
        weights = map(graph.constant, self._encoder.norm(index))
        return [graph.op("LayerNormalization", total, *weights, epsilon=epsilon), total]

    def _float_product(self, linear: Linear, inputs: ir.Value) -> ir.Value:
        self._graph.scope, matrix = linear.name, FloatMatrix(linear.weight)
        self._records.append(matrix.record(linear.name))
        return matrices.multiply(self._graph, matrix, inputs, linear.bias)

    def _inner_product(self, linear: Linear, inputs: ir.Value) -> ir.Value:
        outputs = self._product(linear, inputs)
        self._records[-1] = between(self._records[-1], inputs, outputs)
        return outputs

    def _product(self, linear: Linear, inputs: ir.Value) -> ir.Value:
        if not self._integer:
            return self._float_product(linear, inputs)
        graph = self._graph
        graph.scope = linear.name
        codes, scales = round_rows(linear.weight, SEVEN_BITS)
        self._records.append(Layer(name=linear.name, shape=codes.shape, bits=8))

        last = graph.constant([-1], np.int64)
        highest, lowest = (graph.op(kind, inputs, last) for kind in ("ReduceMax", "ReduceMin"))
        tiny = graph.constant(1e-20, np.float32)
        largest = graph.op("Max", highest, graph.op("Neg", lowest), tiny)
        step, zero = graph.constant(1 / 127, np.float32), graph.constant(128, np.uint8)
        unit = graph.op("Mul", inputs, graph.op("Reciprocal", largest))
        product = graph.op(
            f"{CONTRIB}.MatMulIntegerToFloat",
            graph.op("QuantizeLinear", unit, step, zero),
            graph.constant(codes.T),
            step,
            graph.constant(scales),
            zero,
        )
        product = graph.op("Mul", product, largest)
        if linear.bias is None:
            return product
        return graph.op("Add", product, graph.constant(linear.bias))
