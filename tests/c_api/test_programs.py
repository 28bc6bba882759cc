"""Programs in C: the examples on Linux and under Wine, and a tour of the calls under sanitizers."""

import json
import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

import edgekit
from edgekit.native import build
from edgekit.native.build.rust import built_crate
from tests.support import pictures, sanitizers, shapes
from tests.support.libraries import flags_for, text_library
from tests.support.tools import ROOT, cli_json, program, run, smollm_folder

pytestmark = pytest.mark.slow

TOUR, CHAT = Path(__file__).with_name("tour.c"), ROOT / "examples/chat.c"
STRICT = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    return edgekit.convert(smollm_folder(), output=tmp_path_factory.mktemp("smol")).bundle


@pytest.fixture(scope="module")
def pythons_city(smol):
    messages = [
        {"role": "system", "content": "You are an atlas. Answer in JSON."},
        {"role": "user", "content": "Which city is the capital of France?"},
    ]
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    return edgekit.load(smol).generate(messages, json_schema=schema).text


def built_example(name, folder, *flags):
    cli_json("library", "--platform", "host", *flags, "-o", kit := folder / "kit")
    linking = f"-I{kit}/include", f"-L{kit}/lib", "-ledgekit", f"-Wl,-rpath,{kit}/lib"
    run(program("cc"), *STRICT, ROOT / f"examples/{name}.c", *linking, "-o", folder / name)
    return folder / name


def test_the_example_of_api_2_gives_pythons_tokens(smol, tmp_path):
    generate = built_example("generate", tmp_path)
    run(
        program("clang-19"), "-fsyntax-only", "-Werror", "-xc++", tmp_path / "kit/include/edgekit.h"
    )
    for question, reason in (
        ("What is the capital of France?", "stop"),
        ("Tell a story.", "length"),
    ):
        reply = edgekit.load(smol).generate(question, max_tokens=40)
        printed = run(generate, smol, 40, *reply.prompt_token_ids)
        assert (list(map(int, printed.split())), reason) == (reply.token_ids, reply.finish_reason)


def test_the_chat_takes_25_lines_and_gives_pythons_reply(smol, pythons_city, tmp_path):
    assert len(CHAT.read_text().splitlines()) <= 25
    assert run(built_example("chat", tmp_path, "--text"), smol) == f"{pythons_city}\n"
    assert json.loads(pythons_city) == {"city": "Paris"}


def test_classifying_a_frame_takes_25_lines_and_gives_pythons_score(float_classifier, tmp_path):
    assert len((ROOT / "examples/classify.c").read_text().splitlines()) <= 25
    photo = shapes.picture(4).resize((720, 1280)).rotate(90, expand=True)
    (file := tmp_path / "frame").write_bytes(pictures.packed(pictures.planes_of(photo), "nv21"))
    label, score = run(built_example("classify", tmp_path), float_classifier, file).split()
    best = edgekit.load(float_classifier).predict(
        edgekit.Frame(file.read_bytes(), 1280, 720, "nv21", 90)
    )[0]
    assert (label, float(score)) == (best.label, best.score)


@pytest.fixture(scope="module")
def bundles(talker, bundle, picture_model, embedder, float_classifier):
    return talker, bundle, picture_model, embedder, float_classifier


@pytest.fixture(scope="module")
def toured(bundles, tmp_path_factory):
    """What the tour found, and how many allocations failed. ``TOUR_GROWTH=0`` makes a long run."""
    folder = tmp_path_factory.mktemp("tour")
    crate = built_crate(build.PLATFORMS[build.host_platform()].rust_triple)
    tour = sanitizers.link(folder / "tour", TOUR, crate, uses=lambda s: s.stem != "no_crate")
    command = tour, folder, os.environ.get("TOUR_GROWTH", "25"), *bundles
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout.rpartition(b"\n")[::2]


def test_no_call_leaks_or_goes_wrong_when_an_allocation_fails(toured):
    found, failures = toured
    assert "Hello x² ½ ٣".encode() in found and int(failures) > 200


#: Rust takes its random seeds from this function of Windows, which Debian's Wine 8 lacks.
PROCESS_PRNG = """
char SystemFunction036(void *bytes, unsigned long size);
__declspec(dllexport) int ProcessPrng(void *to, unsigned n) { return SystemFunction036(to, n); }
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Wine emulates no processor.")
def test_windows_gives_the_same_under_wine(smol, pythons_city, bundles, toured, tmp_path):
    library = shutil.copy(text_library("windows-x86_64"), tmp_path / "edgekit.dll")
    target = flags_for("windows-x86_64")
    includes = f"-I{build.SOURCES}", f"-I{build.SOURCES}/include"
    (prng := tmp_path / "prng.c").write_text(PROCESS_PRNG)
    build.compiler(*target, "-shared", prng, "-ladvapi32", "-o", tmp_path / "bcryptprimitives.dll")
    # Without its menus, browser and .NET, Wine sets up its folder sooner and fetches nothing.
    env = os.environ | {"WINEPREFIX": str(tmp_path / "wine"), "WINEDEBUG": "-all"}
    env["WINEDLLOVERRIDES"] = "mscoree,mshtml,winemenubuilder.exe="

    def printed(source, *arguments):
        executable = tmp_path / f"{source.stem}.exe"
        build.compiler(*target, *includes, source, library, "-o", executable)
        # Wine's own services would keep a pipe open for some seconds more.
        with (tmp_path / "out").open("w+b") as out:
            done = subprocess.run([program("wine"), executable, *arguments], stdout=out, env=env)
        assert done.returncode == 0
        return (tmp_path / "out").read_bytes().replace(b"\r\n", b"\n")

    assert printed(CHAT, smol).decode() == f"{pythons_city}\n"
    assert printed(TOUR, tmp_path, "0", *bundles) == toured[0] + b"\n0"
