"""A tiny seeded Idefics3 against transformers. Its chat template is model-written."""

import numpy as np
import pytest
import torch
import transformers

import edgekit
from edgekit._text.pictured import TileEncoder
from edgekit_converters.text import onnx_encoder
from edgekit_zoo.graphs.drawings import drawing
from tests.support import tiny
from tests.support.tools import cli, cli_json

TILE = 32
TEMPLATE = (
    "{% for m in messages %}<|turn|>{{ m.role }}\n{% for part in m.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


def photo(width, height, seed=0):
    return drawing(seed).resize((width, height))


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("idefics3"), tiny.tokenizer()
    places = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    tokenizer.add_tokens(["<global-img>", *places], special_tokens=True)
    tokenizer.backend_tokenizer.post_processor = None
    sizes = {"size": {"longest_edge": 4 * TILE}, "max_image_size": {"longest_edge": TILE}}
    pictures = transformers.Idefics3ImageProcessorPil(**sizes)
    processor = transformers.Idefics3Processor(pictures, tokenizer, 4, chat_template=TEMPLATE)
    text = tiny.model().config.to_dict() | {"vocab_size": 448, "max_position_embeddings": 1024}
    vision = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    config = transformers.Idefics3Config(
        text_config=text | {"tie_word_embeddings": False},
        vision_config=vision | {"image_size": TILE, "patch_size": 8, "num_hidden_layers": 2},
        image_token_id=processor.image_token_id,
        pad_token_id=0,
    )
    network = tiny.randomized(transformers.Idefics3ForConditionalGeneration(config))
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder, network, processor


@pytest.fixture(scope="module")
def exact(reference, tmp_path_factory):
    return edgekit.convert(reference[0], output=tmp_path_factory.mktemp("vlm"), quant="f32").bundle


@pytest.mark.parametrize(
    ("sizes", "tiles", "pieces"),
    [
        ([(341, 256)], 4, 3 * 4 + 1),
        ([(100, 333)], 4, 4 * 2 + 1),
        ([(341, 256)], 1, 1),
        ([(50, 50), (90, 31)], 2, 5 + 3),
        ([], 4, 0),
    ],
)
def test_prompts_and_greedy_tokens_are_transformers(reference, exact, sizes, tiles, pieces):
    _, network, processor = reference
    images = [photo(*size, seed) for seed, size in enumerate(sizes)]
    content = [*[{"type": "image"}] * len(images), {"type": "text", "text": "What is this?"}]
    messages = [{"role": "user", "content": content}]
    inputs = processor(
        text=processor.apply_chat_template(messages, add_generation_prompt=True),
        images=images or None,
        size={"longest_edge": tiles * TILE},
        return_tensors="pt",
    )
    with torch.no_grad():
        ids = network.generate(**inputs, max_new_tokens=12, do_sample=False, eos_token_id=None)
    options = {"images": images, "tiles": tiles, "max_tokens": 12, "ignore_eos": True}
    reply = edgekit.load(exact).generate("What is this?", **options)
    assert reply.prompt_token_ids + reply.token_ids == ids[0].tolist()
    assert reply.prompt_token_ids.count(processor.image_token_id) == 4 * pieces


def test_a_picture_is_reused_only_if_it_is_the_same(exact, monkeypatch):
    model, encoded, real = edgekit.load(exact), [], TileEncoder.__call__
    monkeypatch.setattr(TileEncoder, "__call__", lambda s, tile: encoded.append(1) or real(s, tile))

    def ask(question, seed):
        return model.generate(question, images=photo(40, 40, seed), tiles=1, max_tokens=8).token_ids

    first, _, other = ask("What?", 0), ask("Where?", 0), ask("What?", 1)
    assert (len(encoded), first == other) == (2, False)
    model.reset()
    assert ask("What?", 1) == other


def test_the_commands(reference, tmp_path):
    made = cli_json("convert", reference[0], "--tiles", 2, "-o", tmp_path / "out")
    assert "answers about drawn pictures" in made["verification"]["scope"]
    photo(60, 60).save(path := tmp_path / "a.png")
    asked = ("run", made["bundle"], "What?", "--image", path, "--max-tokens", 2)
    lengths = [len(cli_json(*asked, *more)["prompt_token_ids"]) for more in ([], ["--tiles", 1])]
    assert lengths[0] > lengths[1] + 16
    assert "1 to 6 tiles" in cli_json(*asked, "--tiles", 7, exit_code=2)["error"]
    assert "context" in cli_json(*asked, "--context", 16, exit_code=2)["error"]
    chatted = cli("chat", made["bundle"], "--image", path, "--max-tokens", 2, input="A\nB\n")
    assert chatted.exit_code == 0, chatted.output
    assert cli_json("bench", made["bundle"], "--prompt-tokens", 8, "--new-tokens", 2)["tile_ms"] > 0
    layers = {x["name"]: x["isolated"] for x in cli_json("diff", made["bundle"])["layers"]}
    assert {"encoder.1.down", "layers.0.qkv"} <= set(layers)
    assert 0 < min(layers.values()) <= max(layers.values()) < 0.05


def test_a_damaged_encoder_fails_the_gate(reference, tmp_path, monkeypatch):
    real = onnx_encoder.round_rows
    monkeypatch.setattr(onnx_encoder, "round_rows", lambda w, limit: real(np.roll(w, 1, 0), limit))
    with pytest.raises(edgekit.VerificationError, match="KL from float"):
        edgekit.convert(reference[0], output=tmp_path / "out")


def test_a_text_model_takes_no_pictures(bundle):
    with pytest.raises(edgekit.InputError, match="takes no pictures"):
        edgekit.load(bundle).generate("What?", images=photo(9, 9))
