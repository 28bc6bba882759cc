"""What bounds the speed of int8 here: one large product, and where each bundle's time goes.

    python -m benchmarks.vision.kernels [BUNDLE]...

A bundle is a vision model for ONNX Runtime.
"""

import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.harness.timing import interleaved, ratio, settle
from edgekit.bundle.folder import open_bundle
from edgekit.common.host import cpu_name
from edgekit.engines.onnxruntime import onnxruntime, session_options

_ROWS, _INPUTS, _OUTPUTS = 1024, 768, 3072
_THREADS, _RUNS = 2, 10


def _product(operator: str, types: tuple[str, str, str]) -> tuple[Any, dict[str, Any]]:
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> product ({types[0]}[{_ROWS}, {_INPUTS}] x)'
        f" => ({types[2]}[{_ROWS}, {_OUTPUTS}] y) {{ y = {operator} (x, w) }}"
    )
    x, w = (np.float32 if name == "float" else name for name in types[:2])
    weight = onnx.numpy_helper.from_array(np.ones((_INPUTS, _OUTPUTS), w), "w")
    model.graph.initializer.append(weight)
    session = onnxruntime.InferenceSession(model.SerializeToString(), session_options(_THREADS))
    return session, {"x": np.ones((_ROWS, _INPUTS), x)}


def _seconds(product: tuple[Any, dict[str, Any]]) -> float:
    settle()
    start = time.perf_counter()
    for _ in range(_RUNS):
        product[0].run(None, product[1])
    return time.perf_counter() - start


def shares(bundle: Path, work: Path) -> str:
    parts = open_bundle(bundle).manifest.parts
    options = session_options(_THREADS)
    options.enable_profiling, options.profile_file_prefix = True, str(work / "profile")
    session = onnxruntime.InferenceSession(bundle / parts[-1].files[0], options)
    inputs = {port.name: np.ones(port.shape, np.float32) for port in session.get_inputs()}
    for _ in range(_RUNS):
        session.run(None, inputs)
    spent: Counter[str] = Counter()
    for event in json.loads(Path(session.end_profiling()).read_text()):
        if event["cat"] == "Node":
            spent[event["args"]["op_name"]] += event["dur"]
    return ", ".join(f"{name} {us / spent.total():.0%}" for name, us in spent.most_common(3))


def main() -> None:
    products = {
        "float": _product("MatMul", ("float",) * 3),
        "int8": _product("MatMulInteger", ("uint8", "int8", "int32")),
    }
    times = interleaved(products, _seconds, 15)
    print(f"{cpu_name()}\nOne product, int8 over float: {ratio(times['float'], times['int8'])}")
    with tempfile.TemporaryDirectory() as work:
        for bundle in map(Path, sys.argv[1:]):
            print(f"{bundle.name}: {shares(bundle, Path(work))}")


if __name__ == "__main__":
    main()
