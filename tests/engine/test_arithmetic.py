"""Single instructions of the engine, against NumPy."""

import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgekit.binding.program import Program
from edgekit_converters.emitters.native.models import write_decoder
from edgekit_converters.emitters.native.ops import NativeOps
from edgekit_converters.emitters.native.program import Header, Operand, ProgramFile, Space
from edgekit_converters.emitters.native.rows import Step, Value, placed
from edgekit_converters.models.formats import WeightGrid, hadamard
from edgekit_converters.models.reference.integer_attention import IntegerAttentionOps
from edgekit_converters.models.reference.ops import NumpyOps, final_states, logits_from
from edgekit_converters.quantizers.blocks import round_to_nearest
from edgekit_zoo.blocks import Linear
from tests.engine.conftest import GRIDS, float_decoder, floats, in_bands
from tests.support import tiny


def computed(path, matrix, write, inputs):
    """Runs the one instruction that ``write`` makes of its input."""
    with path.open("wb") as file:
        ops = NativeOps(program := ProgramFile(file), lambda linear: matrix, Header(1), {})
        width = write(ops, ops.with_embeddings(Value(inputs.shape[-1]))).width
        ops.steps[-1].out = Operand(Space.IN_OUTPUT)
        instructions, row_floats = placed([Step("SELECT"), *ops.steps])
        program.finish(Header(len(inputs), row_floats, width), instructions)
    result = np.empty((len(inputs), width), np.float32)
    Program(path, threads=2, capacity=len(inputs)).run(inputs, result, len(inputs))
    return result


@settings(max_examples=150)
@given(
    st.sampled_from(
        [
            *GRIDS,
            WeightGrid(8, 256),
            WeightGrid(5, 128, spare_size=96),
            WeightGrid(8, 128, per_row=True),
        ]
    ),
    st.integers(1, 120),
    st.one_of(st.integers(1, 300), st.sampled_from([64, 192, 256, 512])),
    st.integers(1, 40),
    st.booleans(),
)
def test_a_product_is_exact_but_for_its_rounded_inputs(tmp_path, grid, rows, columns, tokens, full):
    """With ``full``, every code is at an end of its range, where a 16-bit sum would overflow."""
    random = np.random.default_rng(rows * columns)
    weight = random.normal(size=(rows, columns)).astype(np.float32)
    inputs = random.integers(-127, 128, (tokens, columns)).astype(np.float32)
    inputs[:, ::16] = 127  # So each block's scale is 1, and nothing is rounded.
    if full:
        weight, inputs = np.sign(weight[:, :1]) + 0 * weight, np.full_like(inputs, -127)
    matrix = round_to_nearest(weight, grid)
    if full:
        matrix.codes[::2] = grid.limits[1]
    matrix = in_bands(matrix) if rows % 2 else matrix
    linear = Linear("m", (), columns, (rows,), bias=random.normal(size=rows).astype(np.float32))
    ours = computed(tmp_path / "p", matrix, lambda ops, x: ops.linear(x, linear), inputs)
    truth = inputs.astype(float) @ matrix.weight.T + linear.bias
    np.testing.assert_allclose(
        ours, truth, atol=1e-6 * np.abs(matrix.weight).sum(axis=1).max() * 127
    )


def exact_gelu(x):
    return x / 2 * math.erfc(-x / 2**0.5)


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("tanh", np.tanh),
        ("gelu_tanh", gelu),
        ("gelu", np.vectorize(exact_gelu)),
        ("silu", lambda x: x / 2 * (1 + np.tanh(x / 2))),
    ],
)
def test_an_activation_holds_far_out_and_keeps_nan(tmp_path, name, truth):
    inputs = np.array([[*np.linspace(-20, 20, 1001), -1e4, -100, 100, 1e4, np.nan]], np.float32)
    ours = computed(tmp_path / "p", None, partial(NativeOps.activate, activation=name), inputs)
    np.testing.assert_allclose(ours, truth(inputs.astype(float)), rtol=2e-6, atol=3e-7)


@pytest.mark.parametrize("size", [16, 32, 64, 256])
def test_a_hadamard_turn(tmp_path, size):
    inputs, turn = np.random.default_rng(0).normal(size=(2, 512)).astype("f4"), hadamard(size, size)
    ours = computed(tmp_path / "p", None, lambda ops, x: ops.mix(x, turn, 512), inputs)
    np.testing.assert_allclose(ours, (inputs.reshape(-1, size) @ turn).reshape(2, -1), atol=2e-6)


@pytest.mark.parametrize(
    ("family", "sizes"),
    [("llama", {"head_dim": 64}), ("gemma2", {"head_dim": 20}), ("gemma3_text", {})],
)
def test_integer_attention_errs_as_much_as_the_model_that_decides_on_it(tmp_path, family, sizes):
    """Gemma 2 caps its scores, Gemma 3 has windows, and 200 tokens cross a segment."""
    model = float_decoder(tiny.save(tmp_path / "source", family, **sizes))
    ids = np.arange(200) ** 2 % tiny.VOCAB
    write_decoder(model, floats, path := tmp_path / "p", 200, "scaled-int8")
    Program(path, threads=2, capacity=200).run(ids, ours := np.empty((200, tiny.VOCAB), "f4"), 200)
    truth, expected = (
        next(logits_from(model, final_states(model, [ids], kind(model.spec, 200))))
        for kind in (NumpyOps, IntegerAttentionOps)
    )
    assert (ours - truth).std() == pytest.approx((expected - truth).std(), rel=0.3)
    assert (ours - truth).std() < 0.03 * truth.std()
