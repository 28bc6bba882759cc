"""What a target cannot translate is refused before any sample is read."""

import numpy as np
import pytest

import edgekit
from edgekit.common.progress import reporter
from tests.support import graphs

#: A node between two convolutions, and what its refusal names.
NODES = {
    'b = Pad <mode = "reflect"> (a, pads)': "Pad with the mode reflect",
    "b = AveragePool <kernel_shape = [2, 2], dilations = [2, 2]> (a)": "with .*dilation",
    "b = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (a)": "ceil_mode",
    "b = ReduceSum <noop_with_empty_axes = 1> (a)": "ReduceSum with .*noop_with_empty_axes",
    'b = Resize <mode = "linear"> (a, , scales)': "Resize with a scale",
}
QUANTS = {"litert": "w8a8", "executorch": "w8a8", "ethos-u": "w8a8", "coreml": "w4"}


@pytest.mark.parametrize("target", QUANTS)
def test_an_attribute_without_a_translation_is_refused_before_any_work(
    target, convert, with_workers, tmp_path
):
    np.save(samples := tmp_path / "samples.npy", graphs.normal(30, 4, 7, 7))
    constants = {"pads": [0, 0, 1, 1] * 2, "scales": [1, 1, 1.5, 1.5]}
    stages = set()
    token = with_workers.run(reporter.set, lambda stage, *_: stages.add(stage))
    try:
        for node, named in NODES.items():
            text = f"""(float[1, 4, 7, 7] x) => (float[1, 4, H, W] y) {{
                a = Conv (x, w)  {node}  y = Conv (b, w)
            }}"""
            w = graphs.normal(4, 4, 1, 1)
            source = graphs.save(tmp_path / "m.onnx", text, 20, w=w, **constants)
            with pytest.raises(edgekit.InputError, match=named) as caught:
                convert(source, target, quant=QUANTS[target], calibration=samples)
            assert stages == {"Simplifying"}
            assert f"The {target} target" in str(caught.value) and "cpu" in str(caught.value)
    finally:
        with_workers.run(reporter.reset, token)
