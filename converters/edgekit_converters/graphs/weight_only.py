"""``w8``: int8 weights in the file, which become floats when it loads. It needs no calibration."""

from collections.abc import Mapping

import onnx_ir as ir

from edgekit_converters.graphs import nodes
from edgekit_converters.graphs.layers import find_layers
from edgekit_converters.graphs.placement import FLOAT_BITS
from edgekit_converters.graphs.scheme import Job, Scheme
from edgekit_converters.quantizers.rows import EIGHT_BITS, round_rows


def weight_only_scheme(job: Job) -> Scheme:
    rounded = {}
    for name, layer in job.layers.items():
        codes, scales = round_rows(layer.weight(), EIGHT_BITS)
        codes = layer.as_stored(codes)
        scales = scales.reshape(-1, *[1] * (codes.ndim - 1)) if layer.is_convolution else scales
        rounded[name] = job.bench.store(codes), scales

    def write(bits: Mapping[str, int]) -> ir.Model:
        model = job.model.clone()
        graph = model.graph
        for layer in find_layers(graph):
            if bits[name := layer.name] < FLOAT_BITS:
                codes = nodes.add_constant(graph, f"{name}:codes", rounded[name][0])
                scales = nodes.add_constant(graph, f"{name}:scales", rounded[name][1])
                # A runtime folds these once. DequantizeLinear it would run on every call.
                floats = nodes.add_node(
                    graph, "Cast", [codes], f"{name}:cast", to=ir.DataType.FLOAT
                )
                weight = nodes.add_node(graph, "Mul", [floats, scales], f"{name}:scaled")
                layer.product.replace_input_with(1, weight)
        return nodes.tidy(model)

    return Scheme(write, 8, FLOAT_BITS)
