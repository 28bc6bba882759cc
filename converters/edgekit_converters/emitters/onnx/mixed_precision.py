"""Computing chosen steps of a float16 decoder in float32.

Whatever reads a float32 value is float32 too, so one wide norm widens the rest of the residual
stream. Only attention and the other matrices go back to float16.
"""

from collections.abc import Set

import onnx_ir as ir

from edgekit_converters.emitters.onnx.builder import Builder
from edgekit_converters.emitters.onnx.decoder import activations_of

_HALF, _SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT
_PRODUCTS = {"MatMul", "MatMulNBits", "Gemm"}
_NORMS = {"SimplifiedLayerNormalization", "SkipSimplifiedLayerNormalization"}


def keep_in_float32(graph: Builder, wide_steps: Set[str], matrices: Set[str]) -> None:
    """``wide_steps`` and ``matrices`` are names of blocks, with which their nodes' names begin."""
    activations = activations_of(graph) - set(graph.graph.inputs)
    types: dict[ir.Value, ir.DataType] = dict.fromkeys(activations, _HALF)
    for constant in graph.graph.initializers.values():
        if constant.const_value is not None and constant.const_value.dtype == _HALF:
            types[constant] = _HALF
    casts: dict[ir.Value, ir.Value] = {}
    for node in list(graph.graph):
        if node.op_type == "Cast":
            if (to := ir.DataType(node.attributes["to"].as_int())) in (_HALF, _SINGLE):
                types[node.outputs[0]] = to
            continue
        wanted = _type_of(node, types, wide_steps, matrices)
        for place, value in enumerate(node.inputs):
            if value is not None and types.get(value, wanted) != wanted:
                if value not in casts:
                    casts[value] = ir.Value(name=f"{value.name}:{wanted.short_name()}")
                    cast = ir.node("Cast", [value], {"to": wanted}, outputs=[casts[value]])
                    graph.graph.insert_before(node, cast)
                node.replace_input_with(place, casts[value])
        types |= {value: wanted for value in node.outputs if value in activations}


def _type_of(
    node: ir.Node, types: dict[ir.Value, ir.DataType], wide_steps: Set[str], matrices: Set[str]
) -> ir.DataType:
    step, is_product = str(node.name).partition("/")[0], node.op_type in _PRODUCTS
    if step in wide_steps and (is_product or node.op_type in _NORMS):
        return _SINGLE
    if node.op_type == "GroupQueryAttention" or (is_product and step in matrices):
        return _HALF
    return _SINGLE if any(types.get(value) == _SINGLE for value in node.inputs if value) else _HALF
