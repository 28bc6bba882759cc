"""A tiny seeded Idefics3 against transformers."""

import numpy as np
import pytest
import torch

import edgekit
from edgekit.binding.library import Role
from edgekit_converters.targets import cpu
from edgekit_zoo.vision.drawings import drawing
from tests.support import pictures, tiny_idefics
from tests.support.tiny_idefics import TILE
from tests.support.tools import cli, cli_json


def photo(width, height, seed=0):
    return drawing(seed).resize((width, height))


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return tiny_idefics.save(tmp_path_factory.mktemp("idefics3"))


@pytest.fixture(scope="module", params=["cpu", "onnx"])
def exact(reference, request, tmp_path_factory):
    options = {"target": request.param, "quant": "f32"}
    return edgekit.convert(reference[0], output=tmp_path_factory.mktemp("vlm"), **options).bundle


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


def test_a_picture_is_reused_only_if_it_is_the_same(exact):
    model = edgekit.load(exact)

    def encoded():
        return model._session.run("status", {})["computed_tokens"][Role.ENCODER]

    def ask(question, seed):
        return model.generate(question, images=photo(40, 40, seed), tiles=1, max_tokens=8).token_ids

    first, for_one_tile = ask("What?", 0), encoded()
    _, other = ask("Where?", 0), ask("What?", 1)
    assert (encoded() / for_one_tile, first == other) == (2, False)
    model.reset()
    assert ask("What?", 1) == other


def test_a_frame_is_seen_upright(exact):
    model, picture = edgekit.load(exact), photo(50, 90)
    sideways = np.asarray(picture.rotate(90, expand=True).convert("RGBA"))

    def ask(image):
        reply = model.generate("What?", images=image, tiles=2, max_tokens=8, reuse="messages")
        return reply.prompt_token_ids + reply.token_ids

    frames = [edgekit.Frame(sideways, 90, 50, "rgba", rotation) for rotation in (90, 270)]
    assert ask(frames[0]) == ask(picture) != ask(frames[1]) == ask(picture.rotate(180))
    frame, shown = pictures.sideways_frame(picture)
    assert ask([frame])[:-8] == ask(shown)[:-8]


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


@pytest.mark.parametrize(("size", "tiles"), [((TILE, 9), 1), ((20, TILE + 1), 2), ((999, 400), 4)])
def test_by_default_a_photo_gets_no_more_tiles_than_it_can_fill(exact, size, tiles):
    model, asked = edgekit.load(exact), {"images": photo(*size), "max_tokens": 0}
    assert model.generate("What?", **asked) == model.generate("What?", tiles=tiles, **asked)


def test_a_damaged_encoder_fails_the_gate(reference, tmp_path, monkeypatch):
    real = cpu.round_to_nearest
    monkeypatch.setattr(cpu, "round_to_nearest", lambda w, grid: real(np.roll(w, 1, 0), grid))
    with pytest.raises(edgekit.VerificationError, match="KL from float"):
        edgekit.convert(reference[0], output=tmp_path / "out")


def test_a_text_model_takes_no_pictures(bundle):
    with pytest.raises(edgekit.InputError, match="takes no pictures"):
        edgekit.load(bundle).generate("What?", images=photo(9, 9))
