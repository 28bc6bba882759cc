"""Telling when most of a graph did not get the width that its quantization names, and why."""

import math
from collections import Counter
from collections.abc import Mapping

import onnx_ir as ir

from edgekit.bundle.manifest import LayerRecord
from edgekit_converters.models import nodes
from edgekit_converters.models.placement import FLOAT_BITS
from edgekit_converters.schemes.graph import QuantizedGraph

_MOST_WIDE, _WORTH_NAMING = 0.5, 0.01
_RECURRENT = ("LSTM", "GRU", "RNN")


def shortfall(made: QuantizedGraph, records: list[LayerRecord]) -> str | None:
    """Says so, with the causes, if more than half of the graph stayed wide.

    A scheme that rounds activations is judged by its arithmetic, and any other by its weights.
    """
    job, scheme = made.job, made.scheme
    if scheme.narrow == FLOAT_BITS or (scheme.narrow == 16 and not scheme.static):
        return None  # Floats need no layers, and a runtime may choose each node's type itself.
    if scheme.static:
        widths = job.writer.place(list(job.layers.values()), made.bits)
    else:
        widths = {job.layers[record.name].product: record.bits for record in records}
    rounds_activations = scheme.static or scheme.rounds_pixels
    measure = _macs if rounds_activations else _weights
    sizes = {node: measure(node) for node in job.model.graph}
    causes: Counter[str] = Counter()
    for node, size in sizes.items():
        if widths.get(node) != scheme.narrow:
            causes[_cause(node, made)] += size
    shares = {cause: size / max(sum(sizes.values()), 1) for cause, size in causes.most_common()}
    if (wide := sum(shares.values())) <= _MOST_WIDE:
        return None
    what = "arithmetic" if rounds_activations else "weights"
    state = "float" if scheme.wide == FLOAT_BITS else "wider"
    return f"int{scheme.narrow} did not work: {wide:.0%} of the {what} stayed {state}. " + _why(
        shares
    )


def _why(shares: Mapping[str, float]) -> str:
    named = (f"{share:.0%} in {cause}" for cause, share in shares.items() if share >= _WORTH_NAMING)
    return f"That is {'; and '.join(named)}."


def _cause(node: ir.Node, made: QuantizedGraph) -> str:
    narrow = made.scheme.narrow
    if node.name not in made.job.layers:
        if node.op_type == "MatMul":
            return "MatMul nodes without a constant matrix, which edgekit leaves in float"
        return f"{node.op_type} nodes, which edgekit leaves in float"
    if node.name in made.job.asked_float:
        return "layers that `keep_float` names"
    if made.bits[str(node.name)] == narrow:
        return f"layers whose shape has no {narrow}-bit kernel"
    if not made.harms or node.name in made.scheme.kept_float:
        return f"layers that would be no faster in {narrow} bits"
    worst = next(harm.name for harm in made.harms if made.bits[harm.name] != narrow)
    return f"layers that were widened because the model missed its bar, above all {worst}"


def _weights(node: ir.Node) -> int:
    """Counts the float constants that a node reads, with those of its branches or its body."""
    read = {value for each in (node, *nodes.inside(node)) for value in each.inputs}
    constants = (value for value in read if nodes.is_constant(value) and nodes.is_float(value))
    return sum(math.prod(nodes.shape_of(value)) for value in constants)


def _macs(node: ir.Node) -> int:
    """Counts multiply-accumulates. In a branch or a loop, each weight counts once."""
    first, second = (nodes.shape_of(nodes.operand(node, index)) for index in (0, 1))
    results = math.prod(nodes.shape_of(node.outputs[0]))
    match node.op_type:
        case "Conv":
            return results * math.prod(second[1:])
        case "ConvTranspose":
            return math.prod(first) * math.prod(second[1:])
        case "MatMul" | "Gemm":
            return results * first[0 if nodes.attribute(node, "transA", 0) else -1]
        case kind if kind in _RECURRENT:
            return math.prod(first[:2]) * _weights(node)
        case _:
            return _weights(node) if nodes.inside(node) else 0
