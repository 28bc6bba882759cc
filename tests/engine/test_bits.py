"""A program's outputs have the same bits on every instruction set, however the work is divided."""

import ctypes
import os
import platform
import threading
import time
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import edgekit
from edgekit.binding.library import kernels_in_use, library
from edgekit.binding.program import GraphProgram, Program
from edgekit.native import build
from edgekit_converters.emitters.native.program import ProgramFile
from tests.engine.conftest import DRIVER, STORED, is_of_the_engine
from tests.support import engine_graphs, tiny
from tests.support.libraries import flags_for
from tests.support.tools import ARM_LIBC, cli_json, program, run, unavailable

TOKENS = 140  # These cross a segment of the cache.
WHOLE_TOKENS = 13  # An embedding model reads them in one call.
IDS = np.arange(TOKENS) ** 2 % 397
PIXELS = (np.arange(3 * 32 * 32) * 37 % 101 / 64 - 1).astype(np.float32)


def outputs(path, threads=1, chunk=128):
    """What driver.c computes."""
    if path.stem.endswith("graph"):
        x = engine_graphs.seeded(engine_graphs.GRAPHS[path.stem.partition("-")[0]][0])
        return b"".join(output.tobytes() for output in GraphProgram(path, threads=threads).run([x]))
    with path.open("rb") as file:
        width = ProgramFile(file).read()[0].output_floats
    engine = Program(path, threads=threads, capacity=TOKENS)
    if path.stem == "encoder":
        engine.run(PIXELS, result := np.empty((4, width), np.float32), tokens=1)
        return result.tobytes()
    if path.stem == "whole":
        engine.run(
            IDS[:WHOLE_TOKENS], result := np.empty((WHOLE_TOKENS, width), "f4"), WHOLE_TOKENS
        )
        return result.tobytes()
    result = np.empty((TOKENS, width), np.float32)
    for first in range(0, TOKENS, chunk):
        some = slice(first, first + chunk)
        engine.run(IDS[some], result[some], len(IDS[some]), first)
    assert np.isfinite(result).all() and np.ptp(result, axis=0).min() > 0
    return result.tobytes()


@pytest.fixture(scope="module")
def expected(programs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGEKIT_KERNELS", "plain")
        return list(map(outputs, programs))


@pytest.fixture(scope="module")
def expected_of_graphs(graph_programs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGEKIT_KERNELS", "plain")
        return list(map(outputs, graph_programs))


def assert_driver_agrees(command, kernels, programs, expected, ways):
    for threads, chunk in ways:
        said = run(*command, kernels, threads, chunk, TOKENS, 1, *programs)
        assert said.splitlines() == ["ran"] * len(programs)
        assert [Path(f"{path}.{kernels}").read_bytes() for path in programs] == expected


@pytest.mark.parametrize("kernels", ["", "avx-vnni", "avx2", "plain"])
def test_threads_and_chunks_change_no_bit(
    programs, expected, graph_programs, expected_of_graphs, kernels, monkeypatch
):
    if kernels and not library().edgekit_kernels(kernels.encode()):
        pytest.skip(f"this CPU cannot run {kernels}")
    monkeypatch.setenv("EDGEKIT_KERNELS", kernels)
    ways = [(3, 7)] if kernels == "plain" else product((1, 2, 3), (1, 2, 7, 128))
    for threads, chunk in ways:
        assert [outputs(path, threads, chunk) for path in programs] == expected
    for threads in 1, 2, 3, 8:
        assert [outputs(path, threads) for path in graph_programs] == expected_of_graphs


@pytest.fixture(scope="module")
def arm_driver(tmp_path_factory):
    """The driver has the very objects that go to a phone, with Debian's libc for bionic."""
    if not ARM_LIBC.is_dir():
        unavailable("libc6-arm64-cross is not installed")
    folder, phone = tmp_path_factory.mktemp("arm"), "android-arm64"
    compiled = zip(
        build.PLATFORMS[phone].units(), build.compile_objects(phone, folder), strict=True
    )
    objects = [path for source, path in compiled if is_of_the_engine(source)]
    target = *flags_for("linux-arm64"), f"-I{build.SOURCES}"
    build.compiler(*target, DRIVER, *objects, "-o", folder / "driver")
    return "-L", ARM_LIBC, folder / "driver"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cpu", "kernels", "too_new"),
    [
        ("cortex-a53", "neon", "neon-dotprod"),
        ("cortex-a76", "neon-dotprod", "neon-i8mm"),
        ("max", "neon-i8mm", "sme"),  # Its matrix unit has shorter vectors.
        ("max,sme-default-vector-length=64", "sme", "avx2"),
    ],
)
def test_arm_gives_the_same_bits(
    arm_driver, programs, expected, graph_programs, expected_of_graphs, cpu, kernels, too_new
):
    # qemu 7.2 computes SME's sums of byte products wrongly.
    emulator = program("qemu-execve-aarch64" if kernels == "sme" else "qemu-aarch64")
    command = emulator, "-cpu", cpu, *arm_driver
    assert_driver_agrees(command, kernels, programs, expected, [(1, 1), (2, 2), (3, 7), (2, 128)])
    assert_driver_agrees(command, kernels, graph_programs, expected_of_graphs, [(2, 1)])
    assert run(*command, kernels, 2, 9, 20, 3, *programs).split() == ["ran"] * len(programs)
    assert "cannot run the kernels" in run(*command, too_new, 1, 1, 1, 1, programs[0])


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86's kernels")
@pytest.mark.parametrize("kernels", ["avx2", "avx512-vnni"])
def test_x86_gives_the_same_bits_under_sanitizers(
    driver, programs, expected, graph_programs, expected_of_graphs, kernels
):
    assert_driver_agrees([driver], kernels, graph_programs, expected_of_graphs, [(1, 1), (3, 1)])
    assert_driver_agrees([driver], kernels, programs, expected, [(1, 1), (2, 2), (3, 7), (2, 128)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("threads", "chunk", "tokens", "sequences"), [(1, 3, 20, 8), (3, 90, 400, 3)]
)
def test_a_step_gives_each_sequence_the_bits_that_it_gives_alone(
    driver, programs, threads, chunk, tokens, sequences
):
    """400 tokens outgrow a window layer's ring, so going back fills it again."""
    kernels = kernels_in_use().replace("avx512-vnni", "avx2")  # SIMDe is slow.
    said = run(driver, kernels, threads, chunk, tokens, sequences, *programs)
    assert said.splitlines() == ["ran"] * len(programs)


def test_a_callers_rounding_mode_changes_nothing_and_is_kept(programs, expected):
    libm, upward = ctypes.CDLL("libm.so.6"), 0x800 if platform.machine() == "x86_64" else 0x400000
    libm.fesetround(upward)
    try:
        found = outputs(programs[0], threads=2)
        assert np.float32(1) + np.float32(1e-10) > 1
    finally:
        libm.fesetround(0)
    assert found == expected[0]


def test_threads_sleep_when_idle_and_end_with_their_model(bundle):
    def threads():
        return set(os.listdir("/proc/self/task"))  # noqa: PTH208

    before = threads()
    model = edgekit.load(bundle, threads=3)
    model.logits(tiny.IDS)
    workers = threads() - before
    time.sleep(0.2)
    states = [Path(f"/proc/self/task/{n}/stat").read_text().rpartition(")")[2][1] for n in workers]
    assert states == ["S", "S"]
    del model
    assert not workers & threads()


def test_two_models_compute_side_by_side(programs, expected):
    found = []
    pair = [threading.Thread(target=lambda: found.append(outputs(programs[0], 2, 7))) for _ in "ab"]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, pair))
    assert found == expected[:1] * 2


def test_verify_finds_one_wrong_bit(bundle, tmp_path):
    assert cli_json("verify", bundle)["kernels"] == kernels_in_use()
    copy = tiny.copy_of(bundle, tmp_path)
    tiny.edit_json(copy / "edgekit.json", lambda m: m["reference"].update(logits_sha256="0" * 64))
    assert "some bits" in cli_json("verify", copy, exit_code=3)["error"]


def test_inspect_and_bench_name_the_kernels(bundle, monkeypatch):
    monkeypatch.setenv("EDGEKIT_KERNELS", "Plain")
    sizes = "--prompt-tokens", 4, "--new-tokens", 2, "--repeats", 1
    assert cli_json("inspect", bundle)["kernels"] == "plain"
    assert cli_json("bench", bundle, *sizes)["kernels"] == "plain"
    monkeypatch.setenv("EDGEKIT_KERNELS", "sse")
    with pytest.raises(edgekit.InputError, match="no such kernels"):
        edgekit.load(bundle)


def test_a_bundle_of_the_first_arithmetic_still_gives_its_bits():
    for stored in STORED.glob("*/"):
        assert cli_json("verify", stored)["status"] == "passed"
    assert stored
