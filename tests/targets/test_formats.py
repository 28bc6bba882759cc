"""Our packing against the vendors' own readers, and their programs on our files."""

import os
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from edgekit.engines.chatter import without_chatter
from edgekit.engines.onnxruntime import onnxruntime
from edgekit.engines.probes import attends_rightly
from edgekit_converters.passes.fillings import with_fillings_added
from edgekit_converters.quantizers.blocks import round_to_nearest
from edgekit_converters.quantizers.formats import WeightGrid
from edgekit_converters.toolchains import contained
from tests.support import graphs, shapes, tiny, tiny_idefics
from tests.support.tools import ROOT, kl, manifest, run

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(falls back|keeps its first)")]

SIZES = st.sampled_from([1e-7, 1e-3, 1, 300])


@given(st.sampled_from([4, 5, 8]), SIZES, st.integers(0, 99))
def test_gguf_reads_back_exactly_what_was_rounded(bits, size, seed):
    gguf = pytest.importorskip("gguf")
    from edgekit_converters.targets.gguf.file import packed

    matrix = round_to_nearest(
        size * graphs.normal(3, 64, seed=seed), WeightGrid(bits, 32, half_scales=True)
    )
    theirs = gguf.quants.dequantize(packed(matrix), gguf.GGMLQuantizationType[f"Q{bits}_0"])
    assert np.array_equal(theirs, matrix.weight)


@given(st.sampled_from([4, 5, 6, 8]), SIZES, st.integers(0, 99))
def test_mlx_reads_back_what_was_rounded(bits, size, seed):
    mx = pytest.importorskip("mlx.core")
    from edgekit_converters.targets.mlx import packed

    matrix = round_to_nearest(
        size * graphs.normal(3, 128, seed=seed), WeightGrid(bits, 64, affine=True)
    )
    codes, scales, biases = map(mx.array, packed(matrix).values())
    theirs = mx.dequantize(codes, scales.astype(mx.float32), biases.astype(mx.float32), 64, bits)
    assert np.abs(np.array(theirs) - matrix.weight).max() < 1e-5 * size + 1e-9


def test_llama_cpp_alone_tokenizes_and_continues_as_we_do(convert, decoder, short_text):
    made = convert(decoder, "gguf", quant="f16", **short_text)
    from llama_cpp import Llama

    reply = edgekit.load(made).generate("The 3 rivers", raw=True, max_tokens=1)
    theirs = Llama(str(made.bundle / "model.gguf"), verbose=False, n_ctx=64, n_threads=1)
    assert theirs.tokenize(b"The 3 rivers") == reply.prompt_token_ids
    assert next(theirs.generate(reply.prompt_token_ids, top_k=1)) == reply.token_ids[0]
    assert theirs.metadata["tokenizer.chat_template"] == tiny.TEMPLATES["llama"]


def test_mlx_lm_alone_chats_as_we_do(convert, decoder, short_text):
    made = convert(decoder, "mlx", quant="w4", **short_text)
    import mlx_lm

    reply = edgekit.load(made).generate("Hi", max_tokens=4)
    model, tokenizer = mlx_lm.load(str(made.bundle))
    ids = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Hi"}], add_generation_prompt=True
    )
    assert list(ids) == reply.prompt_token_ids
    assert [
        step.token for step in mlx_lm.stream_generate(model, tokenizer, ids, 4)
    ] == reply.token_ids


def test_an_mlx_bundle_cannot_bring_code(convert, decoder, short_text, tmp_path):
    from edgekit.files.text import sha256_of

    bundle = convert(decoder, "mlx", **short_text).bundle
    (bundle / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    tiny.edit_json(config := bundle / "config.json", model_file="own.py")
    entry = {"size_bytes": config.stat().st_size, "sha256": sha256_of(config)}
    tiny.edit_json(bundle / "edgekit.json", lambda m: m["files"].update({"config.json": entry}))
    with pytest.raises(edgekit.BundleError, match="custom module"):
        edgekit.load(bundle)
    assert not (tmp_path / "ran").exists()


def test_smolvlm_on_mlx_sees_what_it_sees_on_the_cpu(convert, tmp_path):
    source = tiny_idefics.save(tmp_path / "source")[0]
    options = {"images": shapes.picture(1), "tiles": 2, "max_tokens": 4}
    on_mlx = edgekit.load(convert(source, "mlx", quant="f16", context=256))
    on_cpu = edgekit.load(convert(source, "cpu", quant="f32", context=256, output=tmp_path / "cpu"))
    assert on_mlx.generate("What?", **options) == on_cpu.generate("What?", **options)


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 32, "rope_theta": 100.0}
UNWINDOWED = {"use_sliding_window": False}


@pytest.mark.parametrize(
    ("target", "family", "changes"),
    [
        *(
            (target, family, changes)
            for target in ("gguf", "mlx")
            for family, changes in (
                ("llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": False}),
                ("qwen2", UNWINDOWED),
                ("qwen3", UNWINDOWED),
            )
        ),
        ("litert", "gemma3_text", {}),
        ("coreml", "gemma3_text", {}),
        ("coreml", "phi3", {}),
        ("cuda", "qwen3", UNWINDOWED),
    ],
)
def test_other_architectures_match_transformers(
    target, family, changes, convert, short_text, tmp_path
):
    source = tiny.save(tmp_path / "source", family, **changes)
    model = edgekit.load(convert(source, target, quant="f16", **short_text), allow_fallback=True)
    assert kl(tiny.logits(source, tiny.IDS[:60]), model.logits(tiny.IDS[:60])) < 1e-3


def test_without_a_sliding_window_the_context_ends_at_the_window(convert, short_text, tmp_path):
    source = tiny.save(tmp_path / "source", "mistral")
    with pytest.raises(edgekit.InputError, match="12 tokens on gguf, which has no sliding"):
        convert(source, "gguf", context=64)
    made = convert(source, "gguf", verify_data=short_text["verify_data"])
    with pytest.raises(edgekit.InputError, match="12 tokens"):
        edgekit.load(made, context=13)
    assert {layer["bits"] for layer in manifest(made)["layers"]} == {8}


def test_layers_that_a_runtime_lacks_are_refused(convert, tmp_path):
    with pytest.raises(edgekit.InputError, match=r"norms after its blocks.*litert"):
        convert(tiny.save(tmp_path / "source", "gemma3_text"), "mlx")


def test_four_bits_throughout_on_litert_take_half_a_byte_each(convert, decoder, short_text):
    made = convert(decoder, "litert", quant="w4", max_wide_share=0, max_kl=0.3, **short_text)
    assert {layer["bits"] for layer in manifest(made)["layers"]} == {4}
    from ai_edge_litert.tools import flatbuffer_utils

    flat = flatbuffer_utils.read_model(made.bundle / "model.tflite")
    tables = {t.buffer for g in flat.subgraphs for t in g.tensors if list(t.shape) == [400, 64]}
    assert [len(flat.buffers[number].data) for number in tables] == [400 * 64 // 2]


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


def test_a_board_with_only_tflite_runtime_runs_a_classifier(convert, shapes_onnx, photos, tmp_path):
    options = {"calibration": photos, "calibration_samples": 24, "equalise": False}
    made, uv = convert(**shapes_onnx, target="litert", **options), [sys.executable, "-m", "uv"]
    run(*uv, "venv", "--python", sys.executable, tmp_path / "env")
    python = tmp_path / "env/bin/python"
    for wanted in (["tflite-runtime", "numpy<2", "pydantic", "pillow"], ["--no-deps", ROOT]):
        run(*uv, "pip", "install", "--python", python, *wanted)
    script = "import sys, edgekit; print(edgekit.load(sys.argv[1]).predict(sys.argv[2])[0].label)"
    assert run(python, "-c", script, made.bundle, photos / "1.png", cwd=tmp_path) == "cross\n"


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


@pytest.mark.parametrize("target", ["litert", "executorch", "ethos-u"])
def test_equalised_swishes_stay_in_one_piece_and_one_layout(target, convert, tmp_path):
    np.save(tmp_path / "x.npy", graphs.normal(100, 4, 8, 8))
    options = {"quant": "w8a8", "calibration": tmp_path / "x.npy", "max_wide_share": 0}
    made = convert(graphs.uneven_swishes(tmp_path / "m.onnx"), target, **options)
    [part] = manifest(made)["parts"]
    assert (made.verification.status, part["partitions"], part["ops_outside"]) == ("passed", 1, {})
    assert part["ops"].get("TRANSPOSE", 0) <= 2  # Into LiteRT's layout, and out.


@pytest.mark.parametrize("gate", ["HardSigmoid <alpha = 0.16666667>", "Sigmoid"])
def test_an_ethos_u_keeps_harmful_layers_at_16_bits_between_int8_ports(gate, convert, tmp_path):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    np.save(tmp_path / "x.npy", graphs.normal(100, 4, 8, 8))
    options = {"calibration": tmp_path / "x.npy", "equalise": False, "max_wide_share": 0.9}
    made = convert(graphs.uneven_swishes(tmp_path / "m.onnx", gate), "ethos-u", **options)
    [part], layers = (manifest(made)[key] for key in ("parts", "layers"))
    assert (made.verification.status, part["partitions"], part["ops_outside"]) == ("passed", 1, {})
    assert {layer["activation_bits"] for layer in layers} == {8, 16}
    file = litert.Interpreter(str(made.bundle / "model.tflite"))
    ports = *file.get_input_details(), *file.get_output_details()
    assert {port["dtype"] for port in ports} == {np.int8}
    assert np.int16 in {tensor["dtype"] for tensor in file.get_tensor_details()}


def test_changes_of_width_keep_the_rectifiers_and_reshapes_that_litert_folds_in(tmp_path):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    from edgekit_converters.targets.litert.sixteen_bits import disguised

    text = """(float[1, 8] x) => (float[1, 1, 8] y) {
        a = QuantizeLinear (x, coarse, middle)
        b = DequantizeLinear (a, coarse, middle)
        c = QuantizeLinear (b, fine, wide_middle)
        d = DequantizeLinear (c, fine, wide_middle)
        rectified = Relu (d)
        e = QuantizeLinear (rectified, finer, wide_zero)
        f = DequantizeLinear (e, finer, wide_zero)
        reshaped = Reshape (f, shape)
        g = QuantizeLinear (reshaped, finer, wide_zero)
        h = DequantizeLinear (g, finer, wide_zero)
        i = QuantizeLinear (h, coarse, middle)
        y = DequantizeLinear (i, coarse, middle)
    }"""
    grids = {"coarse": 2.0**-5, "fine": 2.0**-13, "finer": 2.0**-14, "middle": np.uint8(128)}
    grids |= {"wide_middle": np.uint16(2**15), "wide_zero": np.uint16(0)}
    source = graphs.save(tmp_path / "m.onnx", text, opset=21, shape=[1, 1, 8], **grids)
    model, scales = disguised(ir.from_proto(onnx.shape_inference.infer_shapes(onnx.load(source))))
    ir.save(model, source)
    lower = "edgekit_converters.targets.litert.lowering:lower_graph"
    contained.call("LiteRT", lower, source, {}, scales, "w8a8", True, tmp_path / "model.tflite")
    codes = np.int8([[-90, -9, -1, 0, 1, 9, 50, 90]])
    run = litert.Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()
    [result] = run(**dict.fromkeys(run.get_input_details(), codes)).values()
    assert result.tolist() == [codes.clip(0).tolist()]


@pytest.fixture
def linear_attention(photos, tmp_path):
    """As in EfficientViT-B, a column of ones gives the sums to divide by."""
    text = """(float[1, 3, 56, 56] x) => (float[1, 8] y) {
        patches = Conv <strides = [4, 4]> (x, w1)
        tokens = Reshape (patches, heads)
        keys = Sigmoid (tokens)
        turned = Transpose <perm = [0, 1, 3, 2]> (keys)
        values = Pad (tokens, pads, one)
        summary = MatMul (turned, values)
        mixed = MatMul (keys, summary)
        sums, total = Split <axis = -1> (mixed, sizes)
        shares = Div (sums, total)
        flat = Flatten (shares)
        y = MatMul (flat, w2)
    }"""
    weights = {"w1": graphs.normal(128, 3, 4, 4) / 50, "w2": graphs.normal(25088, 8) / 50}
    sizes = {"heads": [1, 8, 196, 16], "pads": [0] * 7 + [1], "one": 1.0, "sizes": [16, 1]}
    source = graphs.save(tmp_path / "m.onnx", text, **weights, **sizes)
    return {"source": source, "preprocess": "symmetric size=56", "calibration": photos}


def test_an_ethos_u_leaves_linear_attention_to_floats(convert, linear_attention):
    made = convert(target="ethos-u", **linear_attention)
    [part] = manifest(made)["parts"]
    assert (made.verification.status, part["partitions"]) == ("passed", 2)
    assert {"DIV", "BATCH_MATMUL"} <= part["ops_outside"].keys()


@pytest.mark.parametrize("where", [{"target": "litert"}, {"target": "qnn", "soc": "8gen3"}])
def test_linear_attention_keeps_its_ones_among_integers(where, convert, linear_attention):
    made = convert(**where, **linear_attention, quant="w8a8", max_wide_share=0)
    assert made.verification.relative_error < 0.1


@given(st.lists(st.integers(0, 2), min_size=6, max_size=6))
def test_fillings_are_added_at_any_end(tmp_path_factory, pads):
    text = "(float[2, 3, 4] x) => (float[A, B, C] y) { y = Pad (x, pads, filling) }"
    path = graphs.save(tmp_path_factory.mktemp("pad") / "m.onnx", text, pads=pads, filling=-2.0)
    x = graphs.normal(2, 3, 4)
    [truth] = graphs.run(path, x=x)
    ir.save(respelled := with_fillings_added(ir.load(path)), path)
    assert [node.op_type for node in respelled.graph] == ["Pad", "Add"]
    assert np.array_equal(graphs.run(path, x=x)[0], truth)


def test_a_target_for_some_vision_tasks_names_them(convert, tmp_path):
    np.save(tmp_path / "x.npy", graphs.normal(20, 4, 8, 8))
    source = graphs.uneven_swishes(tmp_path / "m.onnx")
    with pytest.raises(
        edgekit.InputError, match=r"does not take the task tensors. .*: coreml, cpu"
    ):
        convert(source, "qnn", soc="8gen3", calibration=tmp_path / "x.npy")


def test_a_webgpu_decoder_offers_only_the_chunks_that_were_verified(convert, decoder, short_text):
    made = convert(decoder, "webgpu", quant="f16", **short_text | {"chunk": 48})
    usable = edgekit.load(made, allow_fallback=True)._session.decoder.chunk
    assert manifest(made.bundle)["text"]["chunk"] == usable == max(made.verification.chunk_kl)


def with_tokenizer(decoder, folder, change):
    source = tiny.copy_of(decoder, folder)
    tokenizer = tiny.tokenizer()
    change(tokenizer)
    tokenizer.save_pretrained(source)
    return source


def split_by(pattern):
    steps = tokenizers.pre_tokenizers
    split = steps.Split(tokenizers.Regex(pattern), "isolated")
    both = steps.Sequence([split, steps.ByteLevel(add_prefix_space=False, use_regex=False)])
    return lambda tokenizer: setattr(tokenizer.backend_tokenizer, "pre_tokenizer", both)


QWENS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def llama_cpp_model(made):
    from llama_cpp import Llama

    return Llama(str(made.bundle / "model.gguf"), verbose=False, vocab_only=True)


@pytest.mark.parametrize(
    ("pattern", "name"),
    [(QWENS, "qwen2"), (QWENS.replace(r"|\p{N}|", r"|\p{N}{1,3}|"), "llama-bpe")],
    ids=["qwen", "llama"],
)
def test_gguf_names_the_tokenizers_own_rule(convert, decoder, short_text, tmp_path, pattern, name):
    source = with_tokenizer(decoder, tmp_path, split_by(pattern))
    made = convert(source, "gguf", quant="f16", **short_text)
    assert llama_cpp_model(made).metadata["tokenizer.ggml.pre"] == name


def test_gguf_chats_and_stops_with_a_token_beyond_the_embedding(
    convert, decoder, short_text, tmp_path
):
    import llama_cpp

    source = with_tokenizer(
        decoder, tmp_path, lambda t: t.add_special_tokens({"pad_token": "[PAD]"})
    )
    tiny.edit_json(source / "generation_config.json", eos_token_id=[0, 2, 3])
    theirs = llama_cpp_model(convert(source, "gguf", quant="f16", **short_text))
    assert theirs.metadata.get("tokenizer.chat_template") == tiny.TEMPLATES["llama"]
    assert [n for n in range(9) if llama_cpp.llama_vocab_is_eog(theirs._model.vocab, n)] == [
        0,
        2,
        3,
    ]

    tiny.edit_json(source / "generation_config.json", eos_token_id=[0, 2, 3, 7])
    with pytest.raises(edgekit.InputError, match="stop at all of them"):
        convert(source, "gguf", quant="f16", **short_text)


def test_gguf_refuses_a_tokenizer_that_llama_cpp_lacks(convert, decoder, short_text, tmp_path):
    with pytest.raises(edgekit.InputError, match="No tokenizer of llama"):
        convert(
            with_tokenizer(decoder, tmp_path, split_by("..")), "gguf", quant="f16", **short_text
        )
