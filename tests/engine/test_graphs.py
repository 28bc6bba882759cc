"""Graphs on the engine compute what ONNX Runtime does."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgekit
from edgekit_converters.emitters.graphs.sizes import InputSize, Open, exact_quotient, value_of
from tests.support import graphs
from tests.support.engine_graphs import GRAPHS, compiled, saved, seeded, weights

MOST_ERROR = {"FLOATS": 2e-5, "WIDENED": 0.02, "INTEGERS": 0.04}
#: Sizes that the programs were not compiled for.
OTHER_SHAPES = {
    "blocks": [(1, 3, 2, 1), (1, 3, 60, 47), (1, 3, 301, 130)],
    "dense": [(1, 8, 5, 9), (3, 8, 70, 51)],
    "attention": [(1, 3, 4, 5), (1, 3, 64, 66)],
    "masks": [(1, 2, 1, 300)],
    "values": [],
}


def assert_near(ours, truths, most_error):
    for output, truth in zip(ours, truths, strict=True):
        assert output.shape == truth.shape and graphs.relative_error(output, truth) < most_error


@pytest.mark.parametrize("arithmetic", MOST_ERROR)
@pytest.mark.parametrize("name", GRAPHS)
def test_a_program_agrees_with_onnx_runtime_in_every_size(name, arithmetic, tmp_path):
    path, shape = saved(tmp_path, name), GRAPHS[name][0]
    run = compiled(path, shape, arithmetic, tmp_path / "graph.program")
    for x in (graphs.normal(*each) for each in (shape, *OTHER_SHAPES[name], shape)):
        assert_near(run(x), graphs.run(path, x=x), MOST_ERROR[arithmetic])


@settings(max_examples=40)
@given(data=st.data())
def test_a_block_of_any_shape_agrees_with_onnx_runtime(data, tmp_path_factory):
    def pair(least, most):
        return [data.draw(st.integers(least, most)) for _ in "yx"]

    inputs, wide, outputs = (data.draw(st.integers(5, 70)) for _ in range(3))
    window, strides, dilations = pair(1, 5), pair(1, 3), pair(1, 2)
    pads = [data.draw(st.integers(0, taps - 1)) for taps in window * 2]
    groups, shape = (
        data.draw(st.sampled_from([1, wide])),
        (data.draw(st.integers(1, 2)), inputs, *pair(9, 40)),
    )
    moves = f"strides = {strides}, dilations = {dilations}, pads = {pads}"
    text = f"""(float{list(shape)} x) => (float[N, C, H, W] y) {{
        expanded = Conv (x, expand)
        rectified = Relu (expanded)
        filtered = Conv <group = {groups}, {moves}> (rectified, taps)
        swish = HardSwish (filtered)
        y = Conv (swish, project)
    }}"""
    constants = weights(
        expand=(wide, inputs, 1, 1),
        taps=(wide, wide // groups, *window),
        project=(outputs, wide, 1, 1),
    )
    folder, x = tmp_path_factory.mktemp("block"), graphs.normal(*shape)
    path = graphs.save(folder / "block.onnx", text, **constants)
    arithmetic = data.draw(st.sampled_from(list(MOST_ERROR)))
    run = compiled(path, shape, arithmetic, folder / "graph.program")
    assert_near(run(x), graphs.run(path, x=x), MOST_ERROR[arithmetic])


def test_a_size_that_breaks_a_sum_is_refused_and_the_next_is_right(tmp_path):
    text = """(float[1, 2, H, W] x) => (float[1, 2, H, W] y) {
        half = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
        whole = Resize (half, , scales)
        y = Add (x, whole)
    }"""
    path, x = graphs.save(tmp_path / "u.onnx", text, scales=[1, 1, 2, 2.0]), seeded((1, 2, 6, 4))
    run = compiled(path, (1, 2, 8, 8), "FLOATS", tmp_path / "graph.program")
    for wrong in (1, 2, 7, 8), (1, 2, 8, 0), (1, 3, 8, 8), (2, 8, 8):
        with pytest.raises(edgekit.BundleError, match="does not take inputs of these shapes"):
            run(seeded(wrong))
        assert np.array_equal(run(x)[0], graphs.run(path, x=x)[0])


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf])
def test_int8_hides_no_value_that_is_not_finite(value, tmp_path):
    shape = GRAPHS["attention"][0]
    run = compiled(saved(tmp_path, "attention"), shape, "INTEGERS", tmp_path / "graph.program")
    (x := seeded(shape))[0, 1, 2, 3] = value
    assert not np.isfinite(run(x)[0]).any()


def test_each_pixel_keeps_its_precision_beside_much_larger_ones(tmp_path):
    text = "(float[1, 32, 4, 4] x) => (float[1, 32, 4, 4] y) { y = Conv (x, w) }"
    path = graphs.save(tmp_path / "one.onnx", text, **weights(w=(32, 32, 1, 1)))
    x = graphs.normal(1, 32, 4, 4) * np.logspace(-12, 12, 16, dtype="f4").reshape(4, 4)
    [ours], [truth] = (
        compiled(path, x.shape, "INTEGERS", tmp_path / "graph.program")(x),
        graphs.run(path, x=x),
    )
    assert (np.linalg.norm(ours - truth, axis=1) / np.linalg.norm(truth, axis=1)).max() < 0.02


STEPS = st.lists(
    st.tuples(st.sampled_from(["add", "sub", "mul", "floordiv"]), st.integers(0, 9)), max_size=6
)


@given(STEPS, st.integers(1, 50), st.integers(1, 50))
def test_open_sizes_compute_as_integers_do(steps, height, width):
    values = {InputSize(0, 2): height, InputSize(0, 3): width}
    (size, other), plain = map(Open.of, values), height
    for name, number in steps:
        step = getattr(operator, name)
        size, plain = step(size, number or other), step(plain, number or width)
    assert value_of(size, values) == plain
    assert exact_quotient(size * (other + 1), other + 1) == size
