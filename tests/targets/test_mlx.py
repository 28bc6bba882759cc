"""MLX bundles, as MLX and mlx-lm take them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from edgekit_converters.models.formats import WeightGrid
from edgekit_converters.quantizers.blocks import round_to_nearest
from tests.support import graphs, shapes, tiny, tiny_idefics
from tests.targets.conftest import WEIGHT_SIZES

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(falls back|keeps its first)")]


@given(st.sampled_from([4, 5, 6, 8]), WEIGHT_SIZES, st.integers(0, 99))
def test_mlx_reads_back_what_was_rounded(bits, size, seed):
    mx = pytest.importorskip("mlx.core")
    from edgekit_converters.targets.mlx import packed

    matrix = round_to_nearest(
        size * graphs.normal(3, 128, seed=seed), WeightGrid(bits, 64, affine=True)
    )
    codes, scales, biases = map(mx.array, packed(matrix).values())
    theirs = mx.dequantize(codes, scales.astype(mx.float32), biases.astype(mx.float32), 64, bits)
    assert np.abs(np.array(theirs) - matrix.weight).max() < 1e-5 * size + 1e-9


def test_mlx_lm_alone_chats_as_we_do(converted_decoder):
    made = converted_decoder("mlx", "w4")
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


def test_an_mlx_bundle_cannot_bring_code(converted_decoder, tmp_path):
    from edgekit.files.text import sha256_of

    bundle = converted_decoder("mlx", "w8").bundle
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
