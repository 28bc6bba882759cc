"""ONNX Runtime's own quantizer, tuned. It is a command, so that its memory is given back.

python -m benchmarks.peers.quantize_static FLOAT_BUNDLE PHOTOS OUTPUT.onnx
"""

import logging
import sys
from pathlib import Path
from typing import Any

import edgekit
from edgekit.common.arrays import Array
from edgekit.engines.onnxruntime import saturates

# Percentile calibration keeps every tensor of every photo.
_PHOTOS_FOR_A_TRANSFORMER = 32


def main(bundle: Path, photos: Path, output: Path) -> None:
    from onnxruntime import quantization as q  # After edgekit has turned its telemetry off.

    model, graph = edgekit.load(bundle), bundle / "model.onnx"
    files = sorted(photos.glob("*.jpg"))
    options: dict[str, Any] = {
        "per_channel": True,
        "activation_type": q.QuantType.QUInt8,
        "calibrate_method": q.CalibrationMethod.Percentile,
        "reduce_range": saturates(),  # ONNX Runtime's advice for x86 without VNNI.
    }
    if b"LayerNormalization" in graph.read_bytes():
        options["op_types_to_quantize"] = ["MatMul", "Conv"]
        files = files[:_PHOTOS_FOR_A_TRANSFORMER]
    samples = iter([{next(iter(model.inputs)): model.preprocess(file)} for file in files])
    del model

    class Reader:
        def get_next(self) -> dict[str, Array] | None:
            return next(samples, None)

    logging.disable(logging.WARNING)
    q.quantize_static(graph, output, Reader(), **options)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]))
