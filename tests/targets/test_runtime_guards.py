"""What edgekit puts around a vendor's runtime: a filter for its logs, and a probe."""

import os
from types import SimpleNamespace

import pytest

from edgekit.common.chatter import without_chatter
from edgekit.engines.onnxruntime import onnxruntime
from edgekit.engines.onnxruntime.probes import attends_rightly

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(falls back|keeps its first)")]


def test_a_runtimes_chatter_is_dropped_and_the_rest_of_stderr_is_kept(capfd):
    with pytest.raises(KeyError), without_chatter(rb"^INFO"):
        os.write(2, b"INFO: hello\nERROR: no such operator\n")
        raise KeyError
    os.write(2, b"INFO: later\n")
    assert capfd.readouterr().err == "ERROR: no such operator\nINFO: later\n"


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_attention_probe_passes_the_cpu_and_catches_one_wrong_row(dtype):
    def faulty(model):
        def run(names, inputs):
            [mixed] = onnxruntime.InferenceSession(model).run(names, inputs)
            mixed[0, -1] = mixed[0, -2]
            return [mixed]

        return SimpleNamespace(run=run)

    assert attends_rightly(onnxruntime.InferenceSession, 128, 64, dtype)
    assert not attends_rightly(faulty, 128, 64, dtype)
