"""``w8`` and ``w4``: integer weights in the file, which ONNX Runtime makes floats as it loads."""

from collections.abc import Callable, Mapping
from functools import cache

import ml_dtypes
import numpy as np
import onnx_ir as ir

from edgekit.common.arrays import Array
from edgekit.common.progress import report
from edgekit_converters.calibration import graph_statistics as calibration
from edgekit_converters.models import nodes
from edgekit_converters.models.formats import PORTABLE_4_BITS, BlockMatrix
from edgekit_converters.models.graph_layers import GraphLayer, find_layers
from edgekit_converters.models.placement import FLOAT_BITS
from edgekit_converters.quantizers.blocks import round_calibrated, row_matrix
from edgekit_converters.quantizers.compensation import Compensation
from edgekit_converters.schemes.graph import GraphConversion, GraphScheme


def weight_only_scheme(job: GraphConversion) -> GraphScheme:
    """Returns the scheme that rounds only weights, and so needs no calibration."""
    matrices = {(name, 8): row_matrix(layer.weight()) for name, layer in job.layers.items()}
    return GraphScheme(_writer(job, matrices), 8, FLOAT_BITS, matrices=matrices)


def four_bit_scheme(job: GraphConversion) -> GraphScheme:
    """Only matrix products and 1 x 1 convolutions have 4-bit kernels. The rest get 8 bits."""
    wide = weight_only_scheme(job).matrices
    matrices = {**wide, **{(name, 4): matrix for (name, _), matrix in wide.items()}}
    pointwise = (layer for layer in job.layers.values() if layer.is_pointwise)
    able = [layer for layer in pointwise if PORTABLE_4_BITS.divides(layer.shape[1])]
    seen = calibration.moments(job.model, able, job.samples.calibration, job.bench)
    for done, (layer, moments) in enumerate(seen, 1):
        mean, centred = moments.mean_and_gram()
        if centred is not None:  # No bias is corrected here, so the mean counts.
            gram = centred + np.outer(mean, mean * moments.rows)
            narrow = round_calibrated(
                layer.weight(), PORTABLE_4_BITS, Compensation.of(gram, moments.rows)
            )
            matrices[layer.name, 4] = narrow
        report("Rounding weights", done, len(able))
    return GraphScheme(_writer(job, matrices), 4, 8, matrices=matrices)


def _writer(
    job: GraphConversion, matrices: Mapping[tuple[str, int], BlockMatrix]
) -> Callable[[Mapping[str, int]], ir.Model]:
    @cache
    def stored(name: str, bits: int) -> tuple[object, Array]:
        layer, matrix = job.layers[name], matrices[name, bits]
        if matrix.per_row:
            codes, scales = layer.as_stored(matrix.rows), matrix.scales[:, 0]
            shape = (-1, *[1] * (codes.ndim - 1)) if layer.is_convolution else (-1,)
            return job.bench.store(codes), scales.reshape(shape)
        codes, scales = matrix.codes.astype(ml_dtypes.int4), matrix.scales[..., None].astype("f2")
        order = (0, 1, 2) if layer.is_convolution else (1, 2, 0)
        return codes.transpose(order).copy(), scales.transpose(order).copy()

    def write(bits: Mapping[str, int]) -> ir.Model:
        model = job.model.clone()
        for layer in find_layers(model.graph):
            if bits[layer.name] < FLOAT_BITS:
                weight = _unpacked(model.graph, layer, *stored(layer.name, bits[layer.name]))
                layer.product.replace_input_with(1, weight)
        return nodes.tidy(model)

    return write


def _unpacked(graph: ir.Graph, layer: GraphLayer, codes: object, scales: Array) -> ir.Value:
    """Adds the nodes that turn codes into a float weight.

    A runtime folds these once. DequantizeLinear it would run on every call.
    """

    def floats(kind: str, values: object) -> ir.Value:
        value = nodes.add_constant(graph, f"{layer.name}:{kind}", values)
        if nodes.is_float(value):
            return value
        return nodes.add_node(graph, "Cast", [value], f"{value.name}:cast", to=ir.DataType.FLOAT)

    factors = floats("codes", codes), floats("scales", scales)
    weight = nodes.add_node(graph, "Mul", factors, f"{layer.name}:scaled")
    if scales.dtype == np.float32:
        return weight
    shape = np.array(nodes.shape_of(layer.product.inputs[1]), np.int64)
    inputs = weight, nodes.add_constant(graph, f"{layer.name}:shape", shape)
    return nodes.add_node(graph, "Reshape", inputs, f"{layer.name}:whole")
