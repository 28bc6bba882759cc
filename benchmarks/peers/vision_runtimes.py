"""The runtimes that vision models are compared with: how each makes its file, and runs it."""

import logging
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import edgekit
from edgekit.bundle.folder import open_bundle
from edgekit.common.arrays import Array
from edgekit.common.plugins import need
from edgekit.engines.engine import open_engine
from edgekit.engines.litert import LiteRtEngine, open_interpreter, tensors_of
from edgekit.engines.onnxruntime import onnxruntime, saturates, session_options

# OpenVINO and NNCF report their use to Intel, unless this package of theirs fails to import.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

#: From a preprocessed picture to the model's outputs, in the order of the float graph.
Compute = Callable[[Array], list[Array]]

#: The float graph that every peer starts from, as a bundle, and LiteRT's.
FLOAT, _FLOAT_LITERT = "onnx-f32", "litert-f32"
_GRAPH = f"{FLOAT}/model.onnx"


@dataclass(frozen=True)
class Subject:
    """A model, and what the peers need to convert it."""

    name: str
    #: The folder of the peers' files.
    folder: Path
    is_seeded: bool
    is_transformer: bool
    calibration: Path
    calibration_photos: int

    def convert(self, output: Path, **options: Any) -> None:
        """Makes a bundle with edgekit, even one that fails its gate."""
        seeded: dict[str, Any] = {"random_weights": True} if self.is_seeded else {}
        with suppress(edgekit.VerificationError):
            edgekit.convert(self.name, output=output, keep=True, **options, **seeded)

    def samples(self) -> list[dict[str, Array]]:
        model, files = edgekit.load(self.folder / FLOAT), sorted(self.calibration.glob("*.jpg"))
        some = files[:: max(len(files) // self.calibration_photos, 1)][: self.calibration_photos]
        return [{next(iter(model.inputs)): model.preprocess(file)} for file in some]


def _float_bundle(target: str, subject: Subject, path: Path) -> None:
    subject.convert(path, target=target, quant="f32")


def _onnx_static(subject: Subject, path: Path) -> None:
    from onnxruntime import quantization as q  # After edgekit has turned its telemetry off.

    samples = iter(subject.samples())

    class Reader:
        def get_next(self) -> dict[str, Array] | None:
            return next(samples, None)

    logging.disable(logging.WARNING)
    q.quantize_static(
        subject.folder / _GRAPH,
        path,
        Reader(),
        per_channel=True,
        activation_type=q.QuantType.QUInt8,
        calibrate_method=q.CalibrationMethod.Percentile,
        reduce_range=saturates(),  # ONNX Runtime's advice for x86 without VNNI.
        op_types_to_quantize=["MatMul", "Conv"] if subject.is_transformer else None,
    )


def _onnx_dynamic(subject: Subject, path: Path) -> None:
    from onnxruntime import quantization as q

    logging.disable(logging.WARNING)
    options = {"per_channel": True, "reduce_range": saturates()}
    q.quantize_dynamic(subject.folder / _GRAPH, path, ["MatMul"], **options)


def _open_onnx(path: Path, threads: int) -> Compute:
    graph = path / "model.onnx" if path.is_dir() else path
    session = onnxruntime.InferenceSession(str(graph), session_options(threads))
    [name] = (port.name for port in session.get_inputs())
    return lambda pixels: session.run(None, {name: pixels})


def _litert_static(subject: Subject, path: Path) -> None:
    """Every layer is int8, which is the fastest that XNNPACK can be."""
    photos = {"calibration": subject.calibration, "calibration_samples": subject.calibration_photos}
    # A failed gate would spend minutes on finding the layers to blame.
    are_features = open_bundle(subject.folder / FLOAT).manifest.features
    no_bar = {"min_cosine": 1e-9} if are_features else {"max_kl": 1e9, "min_agreement": 0}
    subject.convert(
        path, target="litert", quant="w8a8", max_wide_share=0, max_error=1e9, **no_bar, **photos
    )


def _open_litert(path: Path, threads: int) -> Compute:
    part = open_bundle(path).manifest.parts[0]
    engine, name = open_engine(path, part, threads=threads), part.inputs[0].name
    return lambda pixels: list(engine.compute({name: pixels}).values())


def _litert_dynamic(subject: Subject, path: Path) -> None:
    quantizer = need("ai_edge_quantizer", "benchmarks").Quantizer(
        str(subject.folder / _FLOAT_LITERT / "model.tflite")
    )
    quantizer.load_quantization_recipe(
        need("ai_edge_quantizer.recipe", "benchmarks").dynamic_wi8_afp32()
    )
    quantizer.quantize().export_model(str(path))


def _open_tflite(path: Path, threads: int) -> Compute:
    part = open_bundle(path.with_name(_FLOAT_LITERT)).manifest.parts[0]
    interpreter, name = open_interpreter(path, threads), part.inputs[0].name
    engine = LiteRtEngine(interpreter, *tensors_of(interpreter, part))
    return lambda pixels: list(engine.compute({name: pixels}).values())


def _nncf(subject: Subject, path: Path) -> None:
    openvino, nncf = need("openvino", "benchmarks"), need("nncf", "benchmarks")
    nncf.set_log_level(logging.ERROR)
    samples = subject.samples()
    model = nncf.quantize(
        openvino.Core().read_model(subject.folder / _GRAPH),
        nncf.Dataset(samples),
        subset_size=len(samples),
        model_type=nncf.ModelType.TRANSFORMER if subject.is_transformer else None,
    )
    openvino.save_model(model, path, compress_to_fp16=False)


def _open_openvino(path: Path, threads: int, precision: str | None = "f32") -> Compute:
    """Without a ``precision``, OpenVINO computes floats in bfloat16 where the CPU has that."""
    openvino = need("openvino", "benchmarks")
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    settings |= {"ENABLE_HYPER_THREADING": True, "ENABLE_CPU_PINNING": False}
    settings |= {"INFERENCE_PRECISION_HINT": precision} if precision else {}
    model = openvino.Core().compile_model(
        path / "model.onnx" if path.is_dir() else path, "CPU", settings
    )
    request = model.create_infer_request()
    given = request.get_input_tensor().data
    outputs = [request.get_output_tensor(n).data for n in range(len(model.outputs))]
    infer = super(type(request), request).infer  # The wrapper above it shows in a small model.

    def compute(pixels: Array) -> list[Array]:
        given[...] = pixels
        infer({}, True, True)
        return [output.copy() for output in outputs]

    return compute


def _pnnx(subject: Subject, path: Path) -> None:
    program = need("pnnx", "benchmarks").EXEC_PATH
    with tempfile.TemporaryDirectory() as folder:  # pnnx writes many files beside its input.
        onnx.save(onnx.load(subject.folder / _GRAPH), graph := Path(folder, "model.onnx"))
        files = f"ncnnparam={path.absolute()}", f"ncnnbin={path.absolute().with_suffix('.bin')}"
        subprocess.run(
            [program, graph, "fp16=0", *files], check=True, capture_output=True, cwd=folder
        )


def _open_ncnn(path: Path, threads: int) -> Compute:
    ncnn = need("ncnn", "benchmarks")
    net = ncnn.Net()
    net.opt.num_threads = threads
    for half in ("bf16_storage", "fp16_storage", "fp16_packed", "fp16_arithmetic"):
        setattr(net.opt, f"use_{half}", False)
    if net.load_param(str(path)) or net.load_model(str(path.with_suffix(".bin"))):
        raise ValueError("it cannot load what pnnx made")
    [name], outputs = net.input_names(), sorted(net.output_names())

    def compute(pixels: Array) -> list[Array]:
        with net.create_extractor() as extractor:
            extractor.input(name, ncnn.Mat(pixels[0]))
            return [np.array(extractor.extract(output)[1])[None] for output in outputs]

    return compute


@dataclass(frozen=True)
class Peer:
    name: str
    is_float: bool
    #: In the subject's folder. Peers may share one.
    file: str
    make: Callable[[Subject, Path], None]
    open: Callable[[Path, int], Compute]
    only_for_transformers: bool = False


_onnx_float, _litert_float = partial(_float_bundle, "onnx"), partial(_float_bundle, "litert")
_open_mixed = partial(_open_openvino, precision=None)

#: A peer may need the file of one before it. The first is the reference.
PEERS = (
    Peer("ONNX Runtime", True, FLOAT, _onnx_float, _open_onnx),
    Peer("LiteRT", True, _FLOAT_LITERT, _litert_float, _open_litert),
    Peer("OpenVINO", True, FLOAT, _onnx_float, _open_openvino),
    Peer("ncnn", True, "ncnn.param", _pnnx, _open_ncnn),
    Peer("ONNX Runtime static", False, "static.onnx", _onnx_static, _open_onnx),
    Peer("ONNX Runtime dynamic", False, "dynamic.onnx", _onnx_dynamic, _open_onnx, True),
    Peer("LiteRT static", False, "litert-w8a8", _litert_static, _open_litert),
    Peer("LiteRT dynamic", False, "dynamic.tflite", _litert_dynamic, _open_tflite),
    Peer("OpenVINO NNCF", False, "nncf.xml", _nncf, _open_openvino),
    Peer("OpenVINO NNCF with bfloat16", False, "nncf.xml", _nncf, _open_mixed),
)
