"""Real weights, the built wheel, an older runtime, and an older CPU."""

import json
import os
import platform
import sys

import numpy as np
import pytest
import transformers

import edgekit
from edgekit_zoo.locate import locate
from tests.support import tiny
from tests.support.tools import ROOT, assert_same_logits, float_model, kl, program, run, unavailable

pytestmark = pytest.mark.slow

UV = [sys.executable, "-m", "uv"]
QUESTION = "What is the capital of France?"
LOGITS = """
import json, sys, numpy, edgekit
ids, bundles = json.loads(sys.argv[1]), sys.argv[2:]
for bundle in bundles:
    model = edgekit.load(bundle, threads=1)
    model.generate("Hi", max_tokens=2)
    last = [model._cache.logits(ids[:end]) for end in range(len(ids) - 3, len(ids) + 1)]
    numpy.save(bundle + ".npy", numpy.concatenate([model.logits(ids)[:-4], *last]))
"""


@pytest.fixture(scope="module")
def smollm():
    try:
        return locate("smollm2-135m").folder
    except edgekit.EdgekitError as error:
        return unavailable(str(error))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--out-dir", folder, ROOT)  # By way of the source distribution.
    return next(folder.glob("*.whl"))


def environment(folder, *installs):
    run(*UV, "venv", "--python", sys.executable, folder)
    for arguments in installs:
        run(*UV, "pip", "install", "--python", folder / "bin/python", *arguments)
    return folder / "bin"


def test_smollm_in_float_matches_transformers(smollm, tmp_path):
    model = float_model(smollm, tmp_path)
    reply = model.generate(QUESTION)
    expected = transformers.AutoTokenizer.from_pretrained(smollm).apply_chat_template(
        [{"role": "user", "content": QUESTION}], add_generation_prompt=True
    )
    assert (reply.prompt_token_ids, reply.finish_reason) == (expected["input_ids"], "stop")
    ids = reply.prompt_token_ids + reply.token_ids
    assert_same_logits(model.logits(ids), tiny.logits(smollm, ids))


def test_the_wheel_converts_and_answers_with_no_extras(smollm, wheel, tmp_path):
    scripts = environment(tmp_path / "env", [wheel])
    assert not list(tmp_path.glob("env/lib/*/site-packages/torch*"))
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}

    def command(*arguments):
        return json.loads(run(scripts / "edgekit", *arguments, "--json", cwd=tmp_path, env=env))

    made = command("convert", "smollm2-135m")
    assert made["verification"]["kl"] < 0.01
    assert made["size_bytes"] <= 155e6
    assert "Paris" in command("run", made["bundle"], QUESTION)["text"]
    assert command("bench", made["bundle"], "--new-tokens", "2", "--repeats", "1")["samples"]


@pytest.mark.parametrize("quant", ["w8a8", "w4"])
def test_calibrated_smollm_passes_its_gate_and_answers(smollm, quant, tmp_path):
    made = edgekit.convert(smollm, output=tmp_path, quant=quant)
    assert made.size_bytes <= {"w8a8": 155e6, "w4": 108e6}[quant]
    assert "Paris" in edgekit.load(made).generate(QUESTION).text


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    """Every kernel and attention variant, with the logits that they give here."""
    folder, made = tmp_path_factory.mktemp("bundles"), {}
    for family in ("llama", "mistral", "gemma3_text"):
        source = tiny.save(folder / family, family)
        for quant in ("f32", "w8", "w8a8", "w4"):
            output = folder / f"{family}-{quant}"
            edgekit.convert(source, output=output, quant=quant, calibration_windows=4, chunk=16)
            made[output] = edgekit.load(output).logits(tiny.IDS[:40])
    return made


def assert_as_right_as_here(bundles, *python):
    run(*python, "-c", LOGITS, json.dumps(tiny.IDS[:40]), *bundles, cwd=next(iter(bundles)).parent)
    far = {b.name: d for b, here in bundles.items() if (d := kl(here, np.load(f"{b}.npy"))) > 0.003}
    assert not far


def test_the_runtime_alone_on_a_boards_older_libraries(bundles, wheel, tmp_path):
    libraries = ["numpy==1.26.4", "onnxruntime==1.23.*", "tokenizers==0.20.*", "pydantic", "jinja2"]
    scripts = environment(tmp_path / "env", libraries, ["--no-deps", wheel])
    assert_as_right_as_here(bundles, scripts / "python")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it emulates an x86 CPU")
def test_no_saturation_on_avx2_without_vnni(bundles):
    assert_as_right_as_here(bundles, program("qemu-x86_64"), "-cpu", "Haswell", sys.executable)
