"""The places where one tensor is all that a graph's later layers need, and cutting it there."""

from dataclasses import dataclass

import onnx_ir as ir

from edgekit.errors import InputError
from edgekit_converters.models import nodes
from edgekit_converters.models.graph_layers import find_layers


@dataclass(frozen=True)
class Cut:
    #: The first layer after it, by which users know it.
    name: str
    tensor: str
    shape: tuple[int, ...]
    #: The share of the arithmetic that comes before it.
    device_share: float


@dataclass(frozen=True)
class Halves:
    device: ir.Model
    server: ir.Model


def find_cuts(graph: ir.Graph) -> list[Cut]:
    """Returns the last such tensor before each layer but the first."""
    layers = {layer.product: layer for layer in find_layers(graph)}
    total = max(sum(layer.macs for layer in layers.values()), 1)
    last_reader = {value: node for node in graph for value in nodes.variables(node)}
    live, cuts, macs = set(graph.inputs), [], 0
    only: ir.Value | None = None
    for node in graph:
        if layer := layers.get(node):
            if only is not None and macs:
                cuts.append(Cut(layer.name, str(only.name), nodes.shape_of(only), macs / total))
            only, macs = None, macs + layer.macs
        live = {
            v
            for v in (*live, *node.outputs)
            if v.is_graph_output() or last_reader.get(v, node) is not node
        }
        if len(live) == 1 and nodes.is_float(value := next(iter(live))):
            only = None if value.is_graph_output() else value
    return cuts


def cut_named(name: str, cuts: list[Cut]) -> Cut:
    """The beginning of a name will do, such as ``layer3``."""
    for cut in cuts:
        if f"{cut.name}.".startswith(f"{name}."):
            return cut
    known = ", ".join(cut.name for cut in cuts)
    raise InputError(f"The model cannot be cut before {name}. It can be before: {known}.")


def cut_at(whole: ir.Model, cut: Cut) -> Halves:
    """``whole`` may be quantized, as its tensors keep the float graph's names."""
    model = whole.clone()
    tensor = ir.convenience.create_value_mapping(model.graph)[cut.tensor]
    tensor.dtype, tensor.shape = ir.DataType.FLOAT, ir.Shape(cut.shape)
    if (maker := tensor.producer()) and maker.op_type == "DequantizeLinear":
        # Integer kernels need the server's own copy of that rounding before them.
        readers, grid = tensor.uses(), maker.inputs[1:]
        codes = nodes.node_beside(maker, "QuantizeLinear", "sent", tensor, *grid)
        received = nodes.node_beside(maker, "DequantizeLinear", "received", codes, *grid)
        for reader, index in readers:
            reader.replace_input_with(index, received)
        model.graph.sort()

    def between(inputs: list[ir.Value], outputs: list[ir.Value]) -> ir.Model:
        graph = ir.convenience.extract(model.graph, inputs, outputs)
        return ir.Model(graph, ir_version=model.ir_version)

    return Halves(
        between([*model.graph.inputs], [tensor]), between([tensor], [*model.graph.outputs])
    )
