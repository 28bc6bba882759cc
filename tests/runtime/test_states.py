"""Saved prompts: in files, and in the memory of a model that serves several."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from tests.support import tiny

OPENING = [{"role": "system", "content": tiny.TEXT[:250]}]
CHAT = [*OPENING, {"role": "user", "content": "Hello"}]
LONG = {"max_tokens": 20, "ignore_eos": True, "logprobs": 0}


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"kv_cache": "int8"}),
        ("gemma4_text", {}),
        ("qwen3_5_text", {}),
        ("mamba2", {}),
        ("lfm2", {"target": "onnx"}),
        ("llama", {"target": "npu"}),
    ],
)
def test_a_loaded_state_gives_the_same_reply_unread(family, options, tmp_path):
    source = tiny.save(tmp_path / "source", family, tie_word_embeddings=False)
    made = edgekit.convert(source, output=tmp_path / "b", chunk=16, min_agreement=0, **options)
    truth = edgekit.load(made).generate(CHAT, **LONG)
    saved = edgekit.load(made).save_state(tmp_path / "a.state", OPENING)
    model = edgekit.load(made, context=200)
    model.generate("Something else", max_tokens=3)
    assert model.load_state(tmp_path / "a.state") == saved > 100
    for _ in range(2):  # The second time, it has to go back to the saved prompt.
        reply = model.generate(CHAT, **LONG)
        assert reply.token_ids == truth.token_ids
        assert reply.logprobs == truth.logprobs or "target" in options
        assert reply.cached_tokens >= saved
        model.generate([*OPENING, {"role": "user", "content": "Bye"}], max_tokens=3)


@pytest.fixture(scope="module")
def saved(talker, tmp_path_factory):
    model, path = edgekit.load(talker), tmp_path_factory.mktemp("states") / "a.state"
    model.save_state(path, OPENING)
    return model, path, model.generate(CHAT, **LONG).token_ids


@given(st.integers(0, 100) | st.integers(0, 10**6), st.binary(max_size=3), st.integers(0, 3))
def test_a_damaged_file_is_refused_and_the_model_goes_on(saved, at, added, dropped):
    model, path, truth = saved
    whole = path.read_bytes()
    changed = whole[: at % len(whole)] + added + whole[at % len(whole) + dropped :]
    if changed != whole:
        path.with_name("b").write_bytes(changed)
        with pytest.raises(edgekit.InputError):
            model.load_state(path.with_name("b"))
    assert model.generate(CHAT, **LONG).token_ids == truth


def test_what_cannot_be_loaded_or_saved_is_refused(saved, talker, bundle, tmp_path):
    model, path, _ = saved
    (notes := tmp_path / "notes.state").write_text("Mine")
    for call, message in [
        (lambda: edgekit.load(bundle).load_state(path), "another bundle"),
        (lambda: edgekit.load(talker, context=32).load_state(path), "larger `context=`"),
        (lambda: edgekit.load(talker, kv_budget=64).load_state(path), "kv_budget"),
        (lambda: edgekit.load(talker).save_state(tmp_path / "a.state"), "no tokens"),
        (lambda: model.load_state(tmp_path / "absent"), "no state file"),
        (lambda: model.save_state(notes), "notes.state"),
    ]:
        with pytest.raises(edgekit.InputError, match=message):
            call()
    assert notes.read_text() == "Mine"


def test_a_link_keeps_leading_to_its_state(saved, tmp_path):
    model, path = saved[0], tmp_path / "a.state"
    model.save_state(path, [5, 6])
    (link := tmp_path / "link.state").symlink_to(path)
    model.save_state(link, [5, 6, 7])
    assert link.is_symlink() and model.load_state(path) == 3


@pytest.mark.parametrize(("memory", "cached"), [(None, 0), ("1MB", 99), ("60kB", 0)])
def test_prefixes_are_kept_within_a_budget(talker, memory, cached):
    """Each of these takes 51 kB."""
    model, prompts = edgekit.load(talker, prefix_memory=memory), [tiny.IDS, tiny.IDS[::-1]]
    prompts.append([*tiny.IDS[50:], *tiny.IDS[:50]])
    first, second = ([model.generate(p, max_tokens=5) for p in prompts] for _ in range(2))
    assert [reply.token_ids for reply in second] == [reply.token_ids for reply in first]
    assert [reply.cached_tokens for reply in second] == [cached] * 3
