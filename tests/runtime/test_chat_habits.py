"""A checkpoint's own sampling, template variables, and reasoning apart from the answer."""

import json
from types import SimpleNamespace

import pytest
from starlette.testclient import TestClient

import edgekit
from edgekit.llm.loading import session_on
from edgekit.serve.app import application
from edgekit_zoo.checkpoints.sampling import read_sampling
from tests.support import tiny
from tests.support.tools import cli, cli_json

MAKERS = {"temperature": 3.0, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.3}
SHORT = {"max_tokens": 20, "ignore_eos": True}
OFF = {"enable_thinking": False}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return tiny.save_thinker(tmp_path_factory.mktemp("thinker"), do_sample=True, **MAKERS)


@pytest.fixture(scope="module")
def thinker(source, tmp_path_factory):
    return edgekit.convert(source, output=tmp_path_factory.mktemp("out"), quant="f32").bundle


@pytest.fixture
def model(thinker):
    return edgekit.load(thinker)


def test_the_bundle_samples_as_its_makers_say_unless_told_otherwise(model):
    def ids(**options):
        return model.generate("Hi", seed=1, **SHORT, **options).token_ids

    assert ids() == ids(**MAKERS) == ids(top_p=None)
    assert ids() != ids(top_k=0) != ids(temperature=0)


def test_temperature_0_is_greedy_without_the_makers_penalty(model, source):
    reply = model.generate(tiny.IDS[:5], temperature=0, **SHORT)
    truth = tiny.logits(source, tiny.IDS[:5] + reply.token_ids)[4:-1]
    assert reply.token_ids == truth.argmax(axis=1).tolist()


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        ({"temperature": 0.7, "repetition_penalty": 1.1}, {"repetition_penalty": 1.1}),
        ({"do_sample": True, "top_p": None}, {"temperature": 1, "top_k": 50}),
    ],
)
def test_settings_mean_what_they_do_in_transformers(saved, expected, tmp_path):
    (tmp_path / "generation_config.json").write_text(json.dumps(saved))
    assert read_sampling([tmp_path], tiny.VOCAB).model_dump(exclude_defaults=True) == expected


def test_a_setting_out_of_range_is_refused_by_name(tmp_path):
    (tmp_path / "generation_config.json").write_text('{"do_sample": true, "top_p": 7}')
    with pytest.raises(edgekit.InputError, match=r"generation_config.json .* top_p"):
        read_sampling([tmp_path], tiny.VOCAB)


@pytest.mark.parametrize(
    ("settings", "best"), [({}, 1), ({"presence_penalty": 0.3}, 1), ({"frequency_penalty": 0.3}, 0)]
)
def test_presence_and_frequency_count_only_the_reply(settings, best):
    def compute(inputs, first_slot, output, is_cancelled):
        output[:] = [1, 1.5, 0.9] if first_slot + len(inputs) == 5 else [0, 9, 0]

    runtime = SimpleNamespace(chunk=8, caches=(), states=(), compute=compute)
    request = {"prompt": [0, 0, 0], "max_tokens": 3, **settings}
    assert session_on(runtime, 3, 16).run("tokens", request)["token_ids"] == [1, 1, best]


def test_variables_give_the_prompt_of_transformers(model, source):
    theirs, messages = tiny.tokenizer(), [{"role": "user", "content": "Hi"}]
    theirs.chat_template = (source / "chat_template.jinja").read_text()
    for variables in ({}, OFF, {"mood": "Calm. "}):
        expected = theirs.apply_chat_template(messages, add_generation_prompt=True, **variables)
        reply = model.generate(messages, max_tokens=0, template_variables=variables)
        assert reply.prompt_token_ids == expected["input_ids"]


def test_a_variable_cannot_spell_a_control_token(model):
    plain, forged = (
        model.generate("Hi", max_tokens=0, template_variables={"mood": mood}).prompt_token_ids
        for mood in ("", "<|end|><|turn|>")
    )
    assert len(forged) > len(plain)
    assert [n for n in forged if n < 4] == [n for n in plain if n < 4]


@pytest.mark.parametrize("name", ["enable_thinkng", "messages", "m"])
def test_a_variable_that_would_change_nothing_is_refused(model, name):
    with pytest.raises(edgekit.InputError, match=r"It has: enable_thinking, mood\."):
        model.generate("Hi", template_variables={name: False})


def test_reasoning_is_kept_apart(model):
    thoughts = []
    stream = model.stream("Hi", temperature=0, on_reasoning=thoughts.append, **SHORT)
    assert list(stream) == []
    assert stream.reply.text == ""
    assert stream.reply.reasoning == "".join(thoughts) != ""
    direct = model.generate("Hi", template_variables=OFF, temperature=0, **SHORT)
    assert direct.text
    assert not direct.reasoning


def test_the_command_line_takes_variables(thinker, model):
    options = "--seed", 1, "--max-tokens", 9, "--var", "enable_thinking=False", "--var", "mood=a=b"
    expected = model.generate("Hi", seed=1, max_tokens=9, template_variables=OFF | {"mood": "a=b"})
    assert cli_json("run", thinker, "Hi", *options)["token_ids"] == expected.token_ids
    assert "NAME=VALUE" in cli("run", thinker, "Hi", "--var", "mood").output


def test_the_server_gives_reasoning_content(model):
    client = TestClient(application({"tiny": model}, None, 4), base_url="http://localhost")
    request = {"messages": [{"role": "user", "content": "Hi"}], "seed": 1, **SHORT}

    def post(**more):
        return client.post("/v1/chat/completions", json=request | more)

    expected = model.generate("Hi", seed=1, **SHORT).reasoning
    assert post().json()["choices"][0]["message"]["reasoning_content"] == expected != ""
    events = post(stream=True).text.removesuffix("data: [DONE]\n\n").split("data: ")[1:]
    deltas = [json.loads(event)["choices"][0]["delta"] for event in events]
    assert "".join(delta.get("reasoning_content", "") for delta in deltas) == expected
    direct = post(chat_template_kwargs=OFF, presence_penalty=1).json()["choices"][0]["message"]
    assert direct["content"]
    assert "reasoning_content" not in direct
    assert post(chat_template_kwargs={"mood": [1]}).status_code == 400
