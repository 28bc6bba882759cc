"""The library for Android, under qemu, and the portable one reply as Python does here."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

import pytest

import edgekit
from edgekit.native import build
from tests.support.libraries import flags_for, text_library
from tests.support.tools import ARM_LIBC, manifest, program, run

pytestmark = pytest.mark.slow

SCHEMA = {"type": "array", "items": {"enum": ["x²", "½", 3]}, "minItems": 2, "maxItems": 3}
ASKED = {"messages": [{"role": "user", "content": "x² ½ ٣"}], "max_tokens": 40, "seed": 5}
REQUESTS = [
    ASKED | {"temperature": 0},
    ASKED | {"temperature": 1.5, "top_p": 0.9, "frequency_penalty": 0.5},
    ASKED | {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
]


@pytest.fixture(scope="module")
def on_android(tmp_path_factory):
    folder = tmp_path_factory.mktemp("android")
    library = shutil.copy(text_library("android-arm64"), folder / "libedgekit.so")
    target = flags_for("linux-arm64")
    source = Path(__file__).with_name("bionic.c")
    flags = f"-I{build.SOURCES}", "-rdynamic", "-Wl,--allow-shlib-undefined"
    build.compiler(*target, *flags, source, library, "-o", folder / "bionic")
    (systems := folder / "system").mkdir()
    for name, number in (("libc.so", 6), ("libm.so", 6), ("libdl.so", 2)):
        (systems / name).symlink_to(ARM_LIBC / f"lib/{name}.{number}")
    paths = "-L", ARM_LIBC, "-E", f"LD_LIBRARY_PATH={folder}:{systems}"

    def replies(bundle, requests):
        command = program("qemu-aarch64"), "-cpu", "cortex-a76", *paths, folder / "bionic"
        return run(*command, bundle, *map(json.dumps, requests)).split("\n")[:-1]

    return replies


def test_androids_arm_code_gives_pythons_replies(on_android, talker):
    model = edgekit.load(talker)
    expected = [model.chat(request)["choices"] for request in REQUESTS]
    assert [json.loads(reply)["choices"] for reply in on_android(talker, REQUESTS)] == expected
    assert len({choice["message"]["content"] for [choice] in expected}) == len(REQUESTS)


def test_a_panic_unwinds_on_android_and_becomes_an_error(on_android, talker, tmp_path):
    bundle = shutil.copytree(talker, tmp_path / "bundle")
    definition = json.loads((path := bundle / "tokenizer.json").read_text("utf-8"))
    # This is a table of characters with one entry, which the library reads past.
    broken = {"type": "Precompiled", "precompiled_charsmap": "BAAAAAAAAAA="}
    path.write_bytes(content := json.dumps(definition | {"normalizer": broken}).encode())
    record = manifest(bundle)
    record["files"][path.name] = {
        "size_bytes": len(content),
        "sha256": hashlib.sha256(content).hexdigest(),
    }
    (bundle / "edgekit.json").write_text(json.dumps(record), "utf-8")
    errors = on_android(bundle, REQUESTS[:2])
    assert len(errors) == 2 and all("index out of bounds" in error for error in errors)


ON_ANOTHER_MACHINE = """
import json, platform, sys
from pathlib import Path
platform.machine = lambda: "sparc64"
from edgekit.native import build
build.LIBRARY_FOLDER = Path(sys.argv[1])
build.build_library("host", build.LIBRARY_FOLDER)
import edgekit
model = edgekit.load(sys.argv[2], threads=1)
print(json.dumps([model.chat(request)["choices"] for request in json.loads(sys.argv[3])]))
"""


def test_a_machine_without_kernels_builds_a_session_for_other_runtimes(onnx_bundle, tmp_path):
    model = edgekit.load(onnx_bundle, threads=1)
    printed = run(
        sys.executable, "-c", ON_ANOTHER_MACHINE, tmp_path, onnx_bundle, json.dumps(REQUESTS)
    )
    assert json.loads(printed) == [model.chat(request)["choices"] for request in REQUESTS]
    assert [path.name for path in tmp_path.iterdir()] == ["linux-sparc64.so"]
