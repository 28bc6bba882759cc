"""Making a graph compute in float32, which is what quantizing starts from."""

import numpy as np
import onnx_ir as ir

_FLOAT = ir.DataType.FLOAT
#: Attributes that name the type of a node's result.
_TYPE_ATTRIBUTES = ("to", "dtype")


def in_float32(model: ir.Model, *, doubles_too: bool) -> None:
    """Converts a graph to float32.

    Every 16-bit number is a float32 too, so the weights stay exactly what they were.
    """
    types = {ir.DataType.FLOAT16, ir.DataType.BFLOAT16}
    if doubles_too and any(v.dtype == ir.DataType.DOUBLE for v in model.graph.outputs):
        types.add(ir.DataType.DOUBLE)
    values = [v for graph in model.graphs() for v in (*graph.inputs, *graph.initializers.values())]
    functions = (node for function in model.functions.values() for node in function.all_nodes())
    for node in (*model.graph.all_nodes(), *functions):
        values += node.outputs
        for name, attribute in list(node.attributes.items()):
            if attribute.is_ref():
                continue
            if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in types:
                node.attributes[name] = ir.AttrTensor(name, _converted(attribute.value))
            elif name in _TYPE_ATTRIBUTES and attribute.value in types:
                node.attributes[name] = ir.AttrInt64(name, _FLOAT)
    for value in values:
        if value.const_value is not None and value.const_value.dtype in types:
            value.const_value = _converted(value.const_value)
        if value.dtype in types:
            value.dtype = _FLOAT


def _converted(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.tensor(tensor.numpy().astype(np.float32), name=tensor.name)
