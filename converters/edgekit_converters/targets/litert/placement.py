"""Which operators of a ``.tflite`` file XNNPACK takes."""

from collections import Counter
from pathlib import Path
from typing import Any

from edgekit.engines.litert import library
from edgekit_converters.emitters import placement_fields


def placement_of(path: Path) -> dict[str, Any]:
    """Returns the fields of a part that describe the first signature.

    The interpreter lists its partitions after the rest.
    """
    interpreter = library().Interpreter(str(path))
    interpreter.allocate_tensors()
    operators = interpreter._get_ops_details()
    pieces = [operator for operator in operators if operator["op_name"] == "DELEGATE"]
    originals = operators[: len(operators) - len(pieces)]
    maker_of = {tensor: op["index"] for op in originals for tensor in op["outputs"]}
    inside: set[int] = set()
    for piece in pieces:
        waiting, given = list(piece["outputs"]), set(piece["inputs"])
        while waiting:
            index = maker_of.get(waiting.pop())
            if index is not None and index not in inside:
                inside.add(index)
                waiting += set(originals[index]["inputs"]) - given
    outside = Counter(op["op_name"] for op in originals if op["index"] not in inside)
    every = (operator["op_name"] for operator in originals)
    return placement_fields(every, outside, len(pieces)) | {"settings": {"delegate": "xnnpack"}}
