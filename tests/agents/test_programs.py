"""Bundles and loose files, timed by the program that a device's options name."""

import shutil
import struct
from pathlib import Path

import pytest

import edgekit
from edgekit.common.host import cache_root
from tests.support import tiny
from tests.support.fake_adbd import LLAMA_BENCH, write_programs
from tests.support.tools import ROOT, cli_json, unavailable

pytestmark = pytest.mark.slow

SMALL = ("--prompt-tokens", 40, "--new-tokens", 5, "--repeats", 2)
#: The fake takes 8 ms for a chunk and 2 ms for a token, and refuses anything but a bare model.
BENCHMARK_MODEL = r"""echo "$@" >>"$ROOT/arguments"; us=2000
for a in "$@"; do case $a in
  --graph=*) head -c 8 "${a#*=}" | grep -q TFL3 || exit 1;; *=prefill_16) us=8000;; esac; done
echo "INFO: STARTING!" >&2
echo "INFO: count=10 first=$us avg=$us median=$us" >&2
echo "INFO: Inference timings in us: Init: 500, Inference (avg): $us" >&2"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("source"), intermediate_size=128)


def converted(source, target, folder):
    try:
        return edgekit.convert(source, output=folder, target=target, context=64, chunk=16).bundle
    except edgekit.InputError as error:
        return unavailable(str(error))


def test_a_gguf_bundle_on_a_phone_goes_with_the_program_and_its_libraries(phone, source, tmp_path):
    bundle, url = converted(source, "gguf", tmp_path / "made"), f"adb+tcp://{phone.address}"
    assert "?llama_bench=PATH" in cli_json("bench", bundle, "--device", url, exit_code=2)["error"]
    needs_library = LLAMA_BENCH.replace(
        "\n", '\n[ -e "${LD_LIBRARY_PATH%%:*}/libllama.so" ] || exit 1\n', 1
    )
    write_programs(tmp_path / "bin", {"llama-bench": needs_library, "libllama.so": "", "other": ""})
    result = cli_json(
        "bench", bundle, *SMALL, "--device", f"{url}?llama_bench={tmp_path}/bin/llama-bench"
    )
    assert (result["prefill_tokens_per_s"], result["decode_tokens_per_s"]) == (800, 100)
    assert set(phone.pushed) == {"model.gguf", "llama-bench", "libllama.so", "run.sh"}


def test_a_program_that_is_on_the_phone_is_not_copied(phone, tmp_path):
    write_programs(phone.root / "bin", {"their-bench": LLAMA_BENCH})
    (tmp_path / "theirs.gguf").write_bytes(b"GGUF" + struct.pack("<I", 3) + b"\n")
    device = f"adb+tcp://{phone.address}?llama_bench=their-bench"
    result = cli_json("bench", tmp_path / "theirs.gguf", *SMALL, "--device", device)
    assert (result["size_bytes"], set(phone.pushed)) == (9, {"theirs.gguf", "run.sh"})


def test_a_litert_language_bundle_is_timed_by_its_two_signatures(phone, source, tmp_path):
    bundle = converted(source, "litert", tmp_path / "made")
    write_programs(tmp_path, {"benchmark_model": BENCHMARK_MODEL})
    device = f"adb+tcp://{phone.address}?benchmark_model={tmp_path}/benchmark_model"
    result = cli_json("bench", bundle, *SMALL, "--device", device)
    assert result["time_to_first_token_ms"] == pytest.approx(3 * 8 + 2)
    assert result["decode_tokens_per_s"] == pytest.approx(500)
    assert "copies the whole KV cache" in result["flags"][0]
    assert "--signature_to_run_for=decode" in (phone.root / "arguments").read_text()


def test_the_real_llama_bench_runs_where_it_is(source, tmp_path):
    """conda-forge's build finds its libraries relative to its own place."""
    program = shutil.which("llama-bench", path=ROOT / ".tools/llama/bin") or shutil.which(
        "llama-bench"
    )
    device = f"local?llama_bench={program or unavailable('llama-bench is not installed')}"
    bundle = converted(source, "gguf", tmp_path / "made")
    result = cli_json("bench", bundle, *SMALL, "--threads", 1, "--device", device)
    assert len(result["samples"]) == 2 and result["versions"]["llama.cpp"]
    assert not list(Path(cache_root(), "device").rglob("llama-bench"))


def test_a_programs_memory_is_read_while_it_runs(write_campaign):
    workloads = {"long": {"kind": "fixed", "prompt_tokens": 8, "new_tokens": 5, "runs": 45}}
    file, _, results = write_campaign({"here": "local"}, "ok", workloads=workloads)
    cli_json("campaign", file, "-o", results)
    [cell] = cli_json("report", results)["cells"]
    assert 0.1 < cell["figures"]["peak_rss_mb"]["mean"] < 20  # That of a shell.
