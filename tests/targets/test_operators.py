"""Graphs that are translated for LiteRT, ExecuTorch and Core ML."""

import numpy as np
import pytest

import edgekit
from tests.support import graphs
from tests.support.tools import manifest

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(falls back|keeps its first)")]

EVERY_OPERATOR = """(float[1, 4, 9, 9] x) => (float[1, 8, 10, 10] y, float[1, 3, 3] z) {
    a = Conv <strides = [2, 2], dilations = [2, 1], pads = [2, 0, 1, 1]> (x, w, b)
    c = Conv <auto_pad = "SAME_UPPER", group = 2> (a, g)
    d = LeakyRelu <alpha = 0.2> (c)
    e = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (d)
    f = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (e)
    h = Pad (f, pads)
    i = BatchNormalization (h, gain, shift, shift, gain)
    j = Resize <mode = "linear"> (i, , , sizes)
    k = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">
        (h, , , sizes)
    l = HardSigmoid (k)
    m = HardSwish (j)
    n, o = Split <axis = 1, num_outputs = 2> (m)
    p = Concat <axis = 1> (o, n)
    y = Sub (p, l)
    q = Gather <axis = 1> (x, last)
    r = Slice (q, starts, ends, axes, steps)
    s = LayerNormalization (r, three, three)
    t = Transpose <perm = [0, 2, 1]> (s)
    u = MatMul (s, t)
    v = Softmax (u)
    aa = Gelu (v)
    ab = Erf (aa)
    ac = Exp (ab)
    ad = Sqrt (ac)
    ae = Tanh (s)
    af = Div (ae, ad)
    ag = Clip (af, low, high)
    ah = ReduceSum (ag, one)
    ai = Pow (ah, two)
    aj = ReduceMean (af, one)
    ak = Sigmoid (aj)
    al = Mul (ai, ak)
    z = Add (al, af)
}"""


@pytest.mark.parametrize(
    ("target", "quant"), [("litert", "f32"), ("executorch", "f32"), ("coreml", "f16")]
)
def test_each_translated_operator_computes_what_onnx_runtime_does(target, quant, convert, tmp_path):
    weights = {
        "w": graphs.normal(8, 4, 3, 3) / 6,
        "b": graphs.normal(8),
        "g": graphs.normal(8, 4, 2, 2) / 4,
    }
    weights |= {
        "gain": 1 + np.arange(8) / 8,
        "shift": graphs.normal(8, seed=1),
        "three": [1.0, 0.5, 2],
    }
    weights |= {"pads": [0, 0, 1, 0, 0, 0, 0, 1], "sizes": [1, 8, 10, 10], "last": -1, "one": [1]}
    weights |= {"starts": [1, -7], "ends": [4, 99], "axes": [1, -1], "steps": [1, 3]}
    source = graphs.save(
        tmp_path / "m.onnx", EVERY_OPERATOR, 20, low=-0.5, high=0.4, two=2.0, **weights
    )
    ours = edgekit.load(convert(source, target, quant=quant), allow_fallback=True).run(
        x := graphs.normal(1, 4, 9, 9)
    )
    for output, truth in zip(ours.values(), graphs.run(source, x=x), strict=True):
        assert graphs.relative_error(output, truth) < (1e-5 if quant == "f32" else 1e-2)


WITH_INTEGERS = """(int64[1, 5] ids, int32[1, 5] mask, float[1, 8, 3, 3] x)
        => (float[1, 5, 2] best, int64[1, 5, 2] places, float[1, 2, 12, 12] y, int64[1, 5] first) {
    rows = Gather (table, ids)
    is_on = Cast <to = 9> (mask)
    is_low = Less (ids, three)
    is_off = Not (is_on)
    either = Or (is_off, is_low)
    column = Unsqueeze (either, last)
    spread = Expand (column, full)
    negative = Neg (rows)
    chosen = Where (spread, negative, rows)
    top, places = TopK <largest = 0> (chosen, two)
    again = GatherElements <axis = -1> (rows, places)
    halves = Div (ids, two)
    floats = Cast <to = 1> (halves)
    tall = Unsqueeze (floats, last)
    larger = Max (top, again)
    sums = Add (larger, tall)
    picked = GatherND (table, pairs)
    indices = Unsqueeze (ids, last)
    looked_up = GatherND (table, indices)
    peak = ReduceMax (looked_up, last)
    twice = Tile (peak, repeats)
    both = Add (sums, twice)
    best = Mul (both, picked)
    first = ArgMax <axis = 2, keepdims = 0> (chosen)
    bent = PRelu (x, slopes)
    blocks = DepthToSpace <blocksize = 2> (bent)
    y = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1]> (blocks, w)
}"""


@pytest.mark.parametrize("target", ["litert", "executorch"])
def test_integer_inputs_and_their_operators_reach_pytorchs_targets(target, convert, tmp_path):
    weights = {"table": graphs.normal(9, 4), "slopes": graphs.normal(8, 1, 1), "two": [2]}
    weights |= {"w": graphs.normal(2, 2, 4, 4), "three": 3, "last": [-1], "full": [1, 5, 4]}
    weights |= {"pairs": [[0, 1], [2, 3]], "repeats": [1, 1, 2]}
    source = graphs.save(tmp_path / "m.onnx", WITH_INTEGERS, 20, **weights)
    inputs = {"ids": np.array([[8, 0, -3, 2, 5]]), "mask": np.array([[1, 1, 0, 1, 0]], "i4")}
    inputs["x"] = graphs.normal(1, 8, 3, 3)
    ours = edgekit.load(convert(source, target, quant="f32")).run(inputs)
    for output, truth in zip(ours.values(), graphs.run(source, **inputs), strict=True):
        assert output.dtype == truth.dtype and np.allclose(output, truth, atol=1e-5)


def test_an_operator_without_a_translation_is_named_before_any_calibration(convert, tmp_path):
    source = graphs.save(tmp_path / "m.onnx", "(float[1, 4] x) => (float[1, 4] y) { y = Cos (x) }")
    with pytest.raises(edgekit.InputError, match=r"cannot translate Cos.*cpu"):
        convert(source, "litert", quant="f32")


def test_core_ml_keeps_what_would_overflow_in_float32(convert, tmp_path):
    text = """(float[1, 16] x) => (float[1, 16] y) {
        big = MatMul (x, up)
        gated = Relu (big)
        small = MatMul (gated, down)
        y = Tanh (small)
    }"""
    weights = {"up": 3e4 * graphs.normal(16, 16), "down": 1e-6 * graphs.normal(16, 16, seed=1)}
    made = convert(graphs.save(tmp_path / "m.onnx", text, **weights), "coreml")
    outside = manifest(made)["parts"][0]["ops_outside"]
    assert "relu" in outside and "tanh" not in outside
