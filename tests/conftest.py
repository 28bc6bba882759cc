import gc
import os
import re

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import edgekit
from edgekit.native.build.rust import rust_cache
from tests.support import shapes, tiny, tiny_encoders

# Each test process has an empty cache, but a build of the Rust crate takes minutes.
os.environ["EDGEKIT_RUST_CACHE"] = str(rust_cache())

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# These export from PyTorch, run Qualcomm's emulator, or wait for a fake device's sensors.
SLOW_FILES = {"test_sources.py", "test_quantizing.py", "test_qnn.py", "test_choosing.py"}
SLOW_FILES |= {"test_android.py", "test_ssh.py", "test_iphone.py", "test_tune.py"}
SLOW_FIXTURES = {"network", "phone", "new_phone"}
# Toolchains that are slow to start, and the words by which a test's name shows that it needs one.
TOOLCHAINS = {
    "executorch": r"executorch|\bpte\b",
    "litert": "litert|tflite|ethos|vela",
    "apple": "coreml|core_ml|mlx",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file goes to one process, and so do the targets' tests of one toolchain.

    The longest groups start first, so that the processes end together.
    """

    def group(item):
        folder = item.path.parent.name
        if folder != "targets":
            return item.path.name
        named = (name for name, words in TOOLCHAINS.items() if re.search(words, item.name))
        return next(named, folder)

    first = ["test_kotlin.py", "test_builds.py", *TOOLCHAINS, "targets", "test_elsewhere.py"]
    first += ["test_library.py", "test_ssh.py", "test_android.py", "test_sources.py"]
    items.sort(key=lambda item: [*first, group(item)].index(group(item)))
    for item in items:
        is_long = item.get_closest_marker("long")
        if is_long or item.path.name in SLOW_FILES or SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        item.add_marker(pytest.mark.xdist_group(group(item)))


def pytest_collection_finish():
    """PyTorch and its kin hold millions of objects, and each full collection would visit them."""
    gc.set_threshold(50_000)
    gc.freeze()


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A tiny Llama. Tests that change it work on a copy."""
    return tiny.save(tmp_path_factory.mktemp("llama"), "llama")


@pytest.fixture(scope="session")
def bundle(checkpoint, tmp_path_factory):
    return edgekit.convert(checkpoint, output=tmp_path_factory.mktemp("w8"), chunk=16).bundle


@pytest.fixture(scope="session")
def onnx_bundle(checkpoint, tmp_path_factory):
    output = tmp_path_factory.mktemp("onnx")
    return edgekit.convert(checkpoint, output=output, target="onnx", chunk=16).bundle


@pytest.fixture(scope="session")
def float_bundle(checkpoint, tmp_path_factory):
    output = tmp_path_factory.mktemp("f32")
    return edgekit.convert(checkpoint, output=output, quant="f32", chunk=16).bundle


@pytest.fixture(scope="session")
def talker(tmp_path_factory):
    """A float bundle whose replies vary with the prompt. A tied head repeats one token."""
    source = tiny.save(tmp_path_factory.mktemp("untied"), tie_word_embeddings=False)
    return edgekit.convert(source, output=tmp_path_factory.mktemp("talker"), quant="f32").bundle


@pytest.fixture(scope="session")
def encoder_checkpoint(tmp_path_factory):
    tiny_encoders.save(folder := tmp_path_factory.mktemp("bert"))
    return folder


@pytest.fixture(scope="session")
def embedder(encoder_checkpoint, tmp_path_factory):
    return edgekit.convert(encoder_checkpoint, output=tmp_path_factory.mktemp("embedder")).bundle


@pytest.fixture(scope="session")
def network():
    """A MobileNetV3 that has learnt the shapes."""
    return shapes.trained()


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return shapes.folder(tmp_path_factory.mktemp("photos"), range(60))


@pytest.fixture(scope="session")
def float_classifier(network, tmp_path_factory):
    output = tmp_path_factory.mktemp("shapes-f32")
    options = {"quant": "f32", "preprocess": shapes.PREPROCESS, "labels": shapes.CLASSES}
    return edgekit.convert(network, output=output, **options).bundle


@pytest.fixture(scope="session")
def shapes_onnx(network, tmp_path_factory):
    """As a source, with the options that it needs."""
    options = {"preprocess": shapes.PREPROCESS, "labels": shapes.CLASSES}
    output = tmp_path_factory.mktemp("shapes-onnx")
    made = edgekit.convert(network, target="onnx", quant="f32", output=output, **options)
    return {"source": made.bundle / "model.onnx", **options}


@pytest.fixture(scope="session")
def classifier(shapes_onnx, photos, tmp_path_factory):
    output = tmp_path_factory.mktemp("shapes-w8a8")
    return edgekit.convert(**shapes_onnx, output=output, calibration=photos).bundle


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGEKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
