"""A whole decoder as one graph: token ids or embeddings in, logits out."""

import numpy as np
import onnx_ir as ir

from edgekit._bundle import manifest
from edgekit._progress import track
from edgekit_converters.onnx import matrices
from edgekit_converters.onnx.builder import Builder
from edgekit_converters.quantizers.formats import Matrix
from edgekit_converters.text.float_model import FloatModel, Linear
from edgekit_converters.text.onnx_blocks import Blocks
from edgekit_converters.text.sensitivity import Scheme
from edgekit_zoo.spec import DecoderSpec


def build_decoder(graph: Builder, model: FloatModel, scheme: Scheme) -> list[manifest.Layer]:
    """Returns how each matrix was stored."""
    spec, blocks = model.spec, Blocks(graph, model.spec)
    records: list[manifest.Layer] = []

    def stored(linear: Linear) -> Matrix:
        graph.scope = linear.name
        matrix = scheme(linear)
        records.append(matrix.record(linear.name))
        return matrix

    def multiply(linear: Linear, inputs: ir.Value) -> ir.Value:
        outputs = matrices.multiply(graph, stored(linear), inputs, linear.bias)
        records[-1] = between(records[-1], inputs, outputs)
        return outputs

    table = matrices.table(graph, stored(model.embedding()))
    residual = embedded(graph, spec, table)
    wanted = graph.input("logit_rows", "int64", ["rows"])

    update = None
    for index in track(range(len(spec.layers)), "Writing the graph"):
        layer = model.layer(index)
        residual, normed = blocks.add_and_norm(residual, update, layer.attention_norm)
        mixed = blocks.attention(layer, index, multiply(layer.qkv, normed))
        if index == len(spec.layers) - 1:  # The cache is complete; the rest only serves logits.
            mixed, residual = (graph.op("Gather", v, wanted, axis=1) for v in (mixed, residual))
        update = blocks.norm(multiply(layer.out, mixed), layer.post_attention_norm)
        residual, normed = blocks.add_and_norm(residual, update, layer.mlp_norm)
        inner = blocks.gated(layer, multiply(layer.gate_up, normed))
        update = blocks.norm(multiply(layer.down, inner), layer.post_mlp_norm)

    assert update is not None
    head = model.head()
    if not spec.tied:
        table = matrices.table(graph, stored(head.linear))
    add_logits(graph, spec, table, blocks.head_inputs(head, residual, update))
    return records


def between(record: manifest.Layer, inputs: ir.Value, outputs: ir.Value) -> manifest.Layer:
    return record.model_copy(update={"inputs": [inputs.name], "outputs": [outputs.name]})


def embedded(graph: Builder, spec: DecoderSpec, table: matrices.Table) -> ir.Value:
    """Declares the inputs for ids and for embeddings, of which one is empty."""
    tokens = table.look_up(graph.input("token_ids", "int64", ["ids"]))
    if spec.embedding_scale != 1:
        tokens = graph.op("Mul", tokens, graph.constant(spec.embedding_scale, np.float32))
    given = graph.input("embeddings", "float32", ["embedded", spec.hidden_size])
    if not graph.for_gpu:  # Some GPU kernels fail on an empty tensor.
        tokens = graph.op("Concat", tokens, given, axis=0)
    return graph.reshape(tokens, 1, -1, spec.hidden_size)


def add_logits(graph: Builder, spec: DecoderSpec, table: matrices.Table, normed: ir.Value) -> None:
    graph.scope = "head"
    logits = table.multiply(graph.reshape(normed, -1, spec.hidden_size))
    if spec.logit_softcap is not None:
        cap = graph.constant(spec.logit_softcap, np.float32)
        logits = graph.op("Mul", graph.op("Tanh", graph.op("Div", logits, cap)), cap)
    graph.output(logits, "logits", "float32", ["rows", spec.vocab_size])
