"""The CUDA and TensorRT engines, with NVIDIA's libraries and providers faked over the CPU."""

import numpy as np
import onnx
import onnxruntime
import pytest

import edgekit
from edgekit.common.host import cache_root
from edgekit.engines import nvidia
from tests.support import graphs, tiny
from tests.support.tools import cli_json, kl


class Jetson:
    name, tensorrt, starts = b"Orin", 100300, True

    def __init__(self):
        self.asked, self.resident = [], []

    def cuDeviceGetName(self, buffer, size, device):
        buffer.value = self.name
        return 0

    def getInferLibVersion(self):
        return self.tensorrt

    def __getattr__(self, name):
        return lambda *arguments: 0


@pytest.fixture
def jetson(monkeypatch):
    board, real = Jetson(), onnxruntime.InferenceSession
    from_numpy = onnxruntime.OrtValue.ortvalue_from_numpy

    class Session(real):
        def __init__(self, path, options, providers, **more):
            board.asked.append(dict(providers))
            super().__init__(path, options, ["CPUExecutionProvider"])

        def get_providers(self):
            return [*board.asked[-1]] * board.starts + ["CPUExecutionProvider"]

    def on_device(array, device, number):
        board.resident.append(device)
        return from_numpy(array.copy())

    def plug_in():
        providers = ["TensorrtExecutionProvider", "CUDAExecutionProvider"]
        monkeypatch.setattr(nvidia.ctypes, "CDLL", lambda name: board)
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
        monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
        monkeypatch.setattr(onnxruntime.OrtValue, "ortvalue_from_numpy", on_device)
        return board

    for asked_once in ("gpu_name", "tensorrt_version"):
        monkeypatch.setattr(nvidia, asked_once, getattr(nvidia, asked_once).__wrapped__)
    return plug_in


def test_the_kv_cache_stays_on_the_gpu(convert, decoder, short_text, jetson):
    made = convert(decoder, "cuda", **short_text)
    board = jetson()
    assert kl(tiny.logits(decoder, tiny.IDS[:40]), edgekit.load(made).logits(tiny.IDS[:40])) < 1e-3
    assert board.resident == ["cuda"] * 4
    board.starts = False
    with pytest.raises(edgekit.BundleError, match="CUDAExecutionProvider did not start"):
        edgekit.load(made, allow_fallback=True)


def test_engines_are_cached_by_model_gpu_and_version(convert, jetson, tmp_path):
    first = convert(graphs.mlp(tmp_path / "a.onnx"), "tensorrt")
    other = convert(graphs.colours(tmp_path / "b.onnx"), "tensorrt", output=tmp_path / "other")
    board = jetson()

    def engines(bundle):
        edgekit.load(bundle)
        options = board.asked[-1]["TensorrtExecutionProvider"]
        assert options["trt_engine_cache_enable"] and "trt_fp16_enable" not in options
        assert options["trt_engine_cache_path"].startswith(str(cache_root()))
        return options["trt_engine_cache_path"]

    seen = [engines(first), engines(other)]
    moved = first.bundle.rename(tmp_path / "moved")
    assert engines(moved) == seen[0]
    board.name = b"Thor"
    seen.append(engines(moved))
    board.tensorrt += 100
    assert len({*seen, engines(moved)}) == 4
    assert "TensorRT engines" in [entry["what"] for entry in cli_json("cache")["entries"]]


def test_int8_for_tensorrt_is_symmetric_with_float_biases(convert, shapes_onnx, photos):
    made = convert(**shapes_onnx, target="tensorrt", calibration=photos, calibration_samples=24)
    graph = onnx.load(made.bundle / "model.onnx").graph
    constants = {t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer}
    zeros = [constants[node.input[2]] for node in graph.node if "uantizeLinear" in node.op_type]
    assert len(zeros) > 40 and all(z.dtype == np.int8 and not z.any() for z in zeros)
    assert {constants[n.input[2]].dtype.name for n in graph.node if n.op_type == "Conv"} == {
        "float32"
    }
    assert {node.domain for node in graph.node} == {""}
