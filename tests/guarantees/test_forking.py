"""A forked child can use a model that another thread of its parent was using."""

import os
import sys

import pytest

import edgekit
from tests.support import tiny
from tests.support.tools import ROOT, run

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="This system has no fork.")

FORKING = """
import os, signal, sys, threading, time, edgekit
from PIL import Image
model = edgekit.load(sys.argv[1], threads=2)

def answer(seed):
    if isinstance(model, edgekit.TextModel):
        return model.generate([5 + seed] * 40, max_tokens=30, ignore_eos=True).token_ids
    if isinstance(model, edgekit.Embedder):
        return model.embed(["one two three"[seed:] * 4] * 20).tolist()
    return model.predict(Image.new("RGB", (40, 40), (seed * 99, 0, 0)))

def busy():
    while True:
        answer(1)

expected = answer(0)
threading.Thread(target=busy, daemon=True).start()
for attempt in range(12):
    time.sleep(0.003)
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(answer(0) != expected)
    assert os.waitpid(child, 0)[1] == 0
print(answer(0) == expected, flush=True)
os._exit(0)
"""


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    source = tiny.save(tmp_path_factory.mktemp("lfm2"), "lfm2", tie_word_embeddings=False)
    return edgekit.convert(source, output=tmp_path_factory.mktemp("hybrid"), chunk=16).bundle


@pytest.mark.parametrize(
    "kind", ["talker", "hybrid", "onnx_bundle", "embedder", "float_classifier"]
)
def test_a_child_answers_as_its_parent_does(request, kind):
    assert run(sys.executable, "-c", FORKING, request.getfixturevalue(kind)) == "True\n"


def test_a_runtime_that_no_fork_survives_says_so():
    folder = ROOT / "tests/guarantees/released/2815164/targets/mlx"
    script = """
import os, signal, sys, edgekit
model = edgekit.load(sys.argv[1], allow_fallback=True)
if os.fork():
    sys.exit(os.wait()[1] != 0)
signal.alarm(30)
try:
    model.logits([5])
except edgekit.EdgekitError as error:
    print(error, flush=True)
os._exit(0)
"""
    assert "does not survive a fork" in run(sys.executable, "-c", script, folder)
