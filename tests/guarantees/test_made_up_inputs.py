"""A loose graph is timed on inputs that suit it, and that the user sees."""

from contextlib import suppress

import numpy as np
import onnx
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from tests.support import graphs, shapes
from tests.support.fake_adbd import write_programs
from tests.support.tools import cli, cli_json, trials

QUICK = "--inferences", 2, "--repeats", 1, "--threads", 1
FRAMES = "(float[sequence, 1, 80] x) => (float[sequence, 1, 80] y) { y = Neg (x) }"


def refusal(*arguments):
    return cli_json(*arguments, exit_code=2)["error"]


def timed(path, **options):
    return edgekit.bench(path, inferences=2, repeats=1, threads=1, **options)


@pytest.mark.parametrize(
    ("sizes", "asked"),
    [
        ("sequence, 1, 80", "N,1,80"),
        ("?, 1, 80", "N,1,80"),
        ("?", "N"),
        ("frames, 576", "N,576"),
        ("batch, N, 3", "1,N,3"),
    ],
)
def test_an_open_size_that_is_no_batch_is_asked_for(tmp_path, sizes, asked):
    path = graphs.save(tmp_path / "a.onnx", FRAMES.replace("sequence, 1, 80", sizes))
    assert f"--shape x={asked}" in refusal("bench", path, *QUICK)


def test_inspect_and_convert_ask_too(tmp_path):
    path = graphs.save(tmp_path / "a.onnx", FRAMES)
    assert "--shape x=N,1,80" in refusal("inspect", path)
    assert "float32 [7, 1, 80]" in cli("inspect", path, "--shape", "7,1,80").stdout
    assert "--shape x=N,1,80" in refusal("convert", path, "--quant", "f32", "-o", tmp_path / "b")


def test_the_shapes_that_were_timed_are_printed(tmp_path):
    path = graphs.save(tmp_path / "a.onnx", FRAMES)
    assert "x [100, 1, 80]" in cli("bench", path, *QUICK, "--shape", "100,1,80").stdout
    assert "x [1, 16]" in cli("bench", graphs.mlp(tmp_path / "b.onnx"), *QUICK).stdout
    assert "[sequence, 1, 80], and --shape" in refusal("bench", path, "--shape", "100,2,80")
    assert "must name an input" in refusal("bench", path, "--shape", "z=100,1,80")
    assert "more than 268" in refusal("bench", path, "--shape", "99999999,1,80")


def test_a_campaign_asks_before_any_trial_and_keeps_shapes_apart(tmp_path):
    path = graphs.save(tmp_path / "a.onnx", FRAMES)

    def campaign(**keys):
        content = {"models": {"m": {"file": str(path), **keys}}, "devices": {"here": "local"}}
        content |= {"workloads": {"w": {"kind": "latency", "inferences": 2}}, "repeats": 1}
        (tmp_path / "c.yaml").write_text(yaml.safe_dump(content))
        return "campaign", tmp_path / "c.yaml", "-o", tmp_path / "r"

    assert "`shape: x=N,1,80`" in refusal(*campaign()) and not (tmp_path / "r").exists()
    for shape in ([5, 1, 80], "x=9,1,80"):
        assert cli_json(*campaign(shape=shape))["measured"] == 1
    assert {trial["result"]["input_shapes"]["x"][0] for trial in trials(tmp_path / "r")} == {5, 9}


def test_a_table_of_one_row_gets_an_index_that_it_has(tmp_path):
    text = "(int64[1, 8] token_type_ids) => (float[1, 8, 4] y) { y = Gather (w, token_type_ids) }"
    path = graphs.save(tmp_path / "a.onnx", text, w=graphs.normal(1, 4))
    assert "token_type_ids [1, 8] filled with 0" in cli("bench", path, *QUICK).stdout


def test_masks_rates_and_lengths_are_filled_so_that_all_is_computed(tmp_path):
    text = """(float[batch, T, 80] x, float[batch, T] mask, int64[batch] x_lens, int64 sr,
        float[2, batch, 4] state) => (float[batch, T, 80] y) { y = Neg (x) }"""
    result = timed(graphs.save(tmp_path / "a.onnx", text), shape={"x": [1, 50, 80]})
    assert result.input_fills == {"mask": 1, "x_lens": 50, "sr": 16000}
    assert (result.input_shapes["mask"], result.input_shapes["state"]) == ([1, 50], [2, 1, 4])
    fixed = graphs.save(tmp_path / "b.onnx", text.replace("T", "50"))
    assert "--fill x_lens=N" in refusal("bench", fixed, *QUICK)
    assert timed(fixed, fill="x_lens=40, sr = 8000").input_fills["sr"] == 8000
    assert "cannot hold 0.5" in refusal("bench", fixed, "--fill", "x_lens=0.5")


def test_inputs_that_the_graph_refuses_are_named_and_its_weights_are_not_blamed(tmp_path):
    text = "(float[1, 4] x) => (float[1, 4] y) { d = Sub (x, two)  y = Sqrt (d) }"
    path = graphs.save(tmp_path / "a.onnx", text, two=np.float32(2))
    assert "made-up inputs: x [1, 4]" in refusal("bench", path, *QUICK)
    assert timed(path, fill={"x": 3}).input_fills == {"x": 3}
    words = graphs.save(tmp_path / "b.onnx", "(string[1] x) => (string[1] y) { y = Identity (x) }")
    assert "type string" in refusal("bench", words, *QUICK)


def open_tflite(path):
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    def table(kind, **fields):
        vars(made := kind()).update(fields)
        return made

    sizes = {"shape": [1, 1, 80], "shapeSignature": [1, -1, 80]}
    tensors = [table(schema.TensorT, name=name, **sizes) for name in ("x", "y")]
    ports = {"inputs": [0], "outputs": [1]}
    graph = table(
        schema.SubGraphT, tensors=tensors, operators=[table(schema.OperatorT, **ports)], **ports
    )
    code = table(schema.OperatorCodeT, builtinCode=19, deprecatedBuiltinCode=19)  # ReLU.
    parts = {"subgraphs": [graph], "operatorCodes": [code], "buffers": [schema.BufferT()]}
    builder = flatbuffers.Builder()
    builder.Finish(table(schema.ModelT, version=3, **parts).Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def test_a_devices_own_program_gets_the_shapes(tmp_path):
    said = "count=10 first=9 avg=9\nInference (avg): 9"
    write_programs(tmp_path, {"program": f'echo "$@" >"{tmp_path}/flags"; echo "{said}"'})
    path, device = (
        open_tflite(tmp_path / "a.tflite"),
        f"local://?benchmark_model={tmp_path}/program",
    )
    assert "--shape x=1,N,80" in refusal("bench", path, "--device", device)
    assert "x [1, 30, 80]" in cli("bench", path, "--device", device, "--shape", "1,30,80").stdout
    assert "--input_layer=x --input_layer_shape=1,30,80" in (tmp_path / "flags").read_text()


def test_a_tflite_file_with_an_open_size_is_asked_about_and_resized(tmp_path):
    path = open_tflite(tmp_path / "a.tflite")
    assert "--shape x=1,N,80" in refusal("bench", path, *QUICK)
    assert cli_json("inspect", path, "--shape", "1,30,80")["details"]["Output y"].endswith(
        "30, 80]"
    )


def test_eval_takes_open_sizes_from_the_source(photos, tmp_path):
    text = """(float[1, 3, 64, 64] x) => (float[1, N] logits) {
        m = ReduceMean <axes = [2, 3], keepdims = 0> (x)\n logits = MatMul (m, w) }"""
    weights = graphs.normal(3, len(shapes.CLASSES))
    options = {"quant": "f32", "preprocess": shapes.PREPROCESS, "labels": shapes.CLASSES}
    source = graphs.save(tmp_path / "a.onnx", text, w=weights)
    reference = edgekit.convert(source, output=tmp_path / "float", **options).bundle
    theirs = graphs.save(tmp_path / "b.onnx", text.replace("1, 3, 64, 64", "K, 3, H, W"), w=weights)
    assert cli_json("eval", theirs, "--data", photos, "--source", reference)["kl"] < 1e-6


@pytest.mark.parametrize("command", ["inspect", "bench"])
def test_a_graph_that_never_ends_is_stopped(tmp_path, command):
    text = """(float[1] x) => (float[1] y) {
        y = Loop <body = b (int64 i, bool go, float[1] v) => (bool on, float[1] w) {
            on = Identity (go)  w = Neg (v) }> (forever, yes, x) }"""
    path = graphs.save(tmp_path / "a.onnx", text, forever=np.int64(2**62), yes=np.bool_(True))
    assert "may loop forever" in refusal(command, path, "--probe-seconds", 1)


SIZES = st.lists(st.integers(0, 2**40) | st.sampled_from([-1, None, "batch", "\u00e9"]), max_size=4)


@given(st.dictionaries(st.text("ab\u00e9", min_size=1), st.none() | SIZES, max_size=3))
def test_declared_shapes_are_read_as_onnx_wrote_them(declared):
    from edgekit.files.models.onnx_files import input_shapes

    ports = [onnx.helper.make_tensor_value_info(name, 1, s) for name, s in declared.items()]
    ports.append(onnx.helper.make_tensor_value_info("weight", 1, [1]))
    weight = onnx.numpy_helper.from_array(np.ones(1, np.float32), "weight")
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", ports, [], [weight]))
    opened = {name: s and [None if n == -1 else n for n in s] for name, s in declared.items()}
    assert input_shapes(model.SerializeToString()) == opened


@given(
    st.dictionaries(st.text("ab/:._", min_size=1), st.floats(-1e9, 1e9), min_size=1),
    st.sampled_from([" ", ",", ", ", ";"]),
    st.text("a=1, .-e"),
)
def test_fills_are_read_back_and_any_other_text_is_read_or_refused(fills, separator, noise):
    from edgekit.loose.options import LooseOptions

    text = separator.join(f"{name}={value!r}" for name, value in fills.items())
    assert LooseOptions.of(fill=text).fill == fills
    with suppress(edgekit.InputError):
        LooseOptions.of(fill=noise, shape=noise)
