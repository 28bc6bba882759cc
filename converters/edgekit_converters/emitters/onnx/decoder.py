"""A whole decoder as one graph: token ids or embeddings in, logits out.

It serves prefill and decode, with a cache that is bound once and updated in place. Rotary tables
are inputs, so the context is chosen at load time.
"""

import onnx_ir as ir
from onnx_ir.passes import common

from edgekit_converters.emitters.onnx.builder import Builder
from edgekit_converters.emitters.onnx.ops import OnnxOps
from edgekit_converters.models.float_decoder import FloatDecoder
from edgekit_converters.models.onnx_format import IR_VERSION
from edgekit_zoo.blocks import apply_blocks


def emit_decoder(ops: OnnxOps, model: FloatDecoder) -> None:
    graph, spec = ops.graph, model.spec
    tokens = model.embedding()(ops, ops.input("token_ids", "int64", "ids"))
    hidden = graph.reshape(ops.with_embeddings(tokens), 1, -1, spec.hidden_size)
    ops.positions  # noqa: B018 (every decoder has this input, even one that does not use it)
    hidden = apply_blocks(model.layers("Writing the graph"), ops, hidden)
    ops.input("last_slot", "int32", 1)  # And these two, even without attention.
    ops.input("length", "int32")
    graph.output(model.head()(ops, hidden), "logits", "float32", ["rows", spec.vocab_size])
    common.RemoveUnusedNodesPass()(ir.Model(graph.graph, ir_version=IR_VERSION))


def activations_of(graph: Builder) -> set[ir.Value]:
    """Returns the values that depend on the tokens, as opposed to weights and positions."""
    ports = zip(graph.inputs, graph.graph.inputs, strict=True)
    found = {value for port, value in ports if port.role == "token_ids"}
    for node in graph.graph:
        if found.intersection(node.inputs):
            found.update(node.outputs)
    return found


def select_rows_early(graph: Builder) -> None:
    """Moves the selection of rows as early as it can go.

    After the last node that needs all tokens, only those tokens go on whose logits are wanted.
    """
    nodes, activations = list(graph.graph), activations_of(graph)
    [selection] = (node for node in nodes if node.meta.get("selects_rows"))
    first = 1 + max(n for n, node in enumerate(nodes) if node.meta.get("needs_all_tokens"))
    tail, (everything, rows) = nodes[first : nodes.index(selection)], selection.inputs
    for value in (v for node in nodes[:first] for v in node.outputs if v in activations):
        if uses := [use for use in value.uses() if use.node in tail]:
            # The selection takes over the name, which a layer's record may hold.
            picked, value.name = ir.Value(name=value.name), f"{value.name}:all"
            gather = ir.node(
                "Gather", [value, rows], {"axis": 1}, outputs=[picked], name=value.name
            )
            graph.graph.insert_before(tail[0], gather)
            for reader, index in uses:
                reader.replace_input_with(index, picked)
    assert everything is not None
    selection.outputs[0].replace_all_uses_with(everything)
    graph.graph.remove(selection, safe=True)
