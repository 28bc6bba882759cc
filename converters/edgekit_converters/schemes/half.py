"""``f16``: half precision wherever the values fit it."""

from collections.abc import Mapping, Set

import numpy as np
import onnx_ir as ir

from edgekit_converters.calibration import graph_statistics as calibration
from edgekit_converters.models import nodes, placement
from edgekit_converters.models.graph_layers import find_layers
from edgekit_converters.schemes.graph import GraphConversion, GraphScheme
from edgekit_converters.schemes.qdq import RAW

# Other inputs will give larger values than the samples did.
_LARGEST = float(np.finfo(np.float16).max) / 8
_SMALLEST = float(np.finfo(np.float16).tiny)
# Quotients, powers, norms and reductions are left out: their insides can overflow unseen.
_SAFE = placement.MOVERS | {"Conv", "MatMul", "Add", "Mul", "Concat", "Relu", "LeakyRelu", "Clip"}
_SAFE |= {"Sigmoid", "HardSigmoid", "AveragePool", "GlobalAveragePool"}


def _floats(node: ir.Node) -> list[ir.Value]:
    return [v for v in (*node.inputs, *node.outputs) if v is not None and nodes.is_float(v)]


def fitting_nodes(job: GraphConversion, also_safe: Set[str] = frozenset()) -> set[str]:
    safe = [node for node in job.model.graph if nodes.kind(node) in _SAFE | also_safe]
    names = {str(v.name) for node in safe for v in _floats(node) if v.const_value is None}
    seen = calibration.histograms(job.model, sorted(names), job.samples.calibration, job.bench)

    def fits(value: ir.Value) -> bool:
        values = nodes.constant(value)
        largest = seen[str(value.name)].largest if values is None else np.abs(values).max(initial=0)
        return bool(largest == 0 or _SMALLEST <= largest <= _LARGEST)

    return {str(node.name) for node in safe if _floats(node) and all(map(fits, _floats(node)))}


def half_scheme(job: GraphConversion, scope: str | None = None) -> GraphScheme:
    fitting = fitting_nodes(job)
    stored: dict[str, object] = {}

    def write(bits: Mapping[str, int]) -> ir.Model:
        model = job.model.clone()
        graph = model.graph
        halves: dict[ir.Value, ir.Value] = {}

        def half_of(value: ir.Value) -> ir.Value:
            name = f"{value.name}:f16"
            if value.const_value is None:
                return nodes.add_node(graph, "Cast", [value], name, to=ir.DataType.FLOAT16)
            if name not in stored:
                stored[name] = job.bench.store(np.asarray(nodes.constant(value), np.float16))
            return nodes.add_constant(graph, name, stored[name])

        for node in placement.on_npu(find_layers(graph), bits):
            if node.name not in fitting:
                continue
            for index, value in enumerate(node.inputs):
                if value is not None and nodes.is_float(value):
                    halves[value] = halves.get(value) or half_of(value)
                    node.replace_input_with(index, halves[value])
            for half in filter(nodes.is_float, node.outputs):
                whole = nodes.like(ir.Value(name=half.name), half)
                half.replace_all_uses_with(whole, replace_graph_outputs=True)
                half.name, half.type = f"{half.name}{RAW}", ir.TensorType(ir.DataType.FLOAT16)
                to = {"to": ir.DataType.FLOAT}
                graph.append(ir.node("Cast", [half], to, outputs=[whole], name=f"{whole.name}:f32"))
                halves[whole] = half
        return nodes.tidy(model)

    return GraphScheme(write, 16, placement.FLOAT_BITS, scope=scope)
