"""What ordinary clients of ``serve``, ``chat`` and ``run`` send is taken as they mean it."""

import json
import tracemalloc

import numpy as np
import openai
import pytest
import torch
from starlette.testclient import TestClient

import edgekit
from edgekit.llm.decoders.single_graph import GraphDecoder
from edgekit.serve.app import application
from tests.support import tiny, tiny_encoders
from tests.support.serving import served
from tests.support.tools import cli, cli_json

HELLO = [{"role": "user", "content": "Hello"}]
#: Model-written. Like Qwen3's, it shows the reasoning of earlier replies.
THINKING = (
    "{{ verbosity }}{% for m in messages %}<|turn|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}"
    "{{ m.content }}<|end|>\n{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n"
    "{% else %}{{ reasoning_effort }}<think>\n{% endif %}{% endif %}"
)


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("thinker")
    source = tiny.save(folder / "source", tie_word_embeddings=False)
    (source / "chat_template.jinja").write_text(THINKING)
    return edgekit.convert(source, output=folder / "thinker", quant="f32").bundle


@pytest.fixture(scope="module")
def client(talker, thinker, embedder):
    with served(talker, thinker, embedder) as url:
        yield openai.OpenAI(base_url=url, api_key="none", max_retries=0, timeout=120)


def chat(client, bundle, messages=HELLO, **keys):
    keys = {"max_tokens": 12} | keys
    return client.chat.completions.create(model=bundle.name, messages=messages, extra_body=keys)


def assert_same(said, truth):
    message = said.choices[0].message
    assert said.usage.prompt_tokens == len(truth.prompt_token_ids)
    assert (message.content, getattr(message, "reasoning_content", "")) == (
        truth.text,
        truth.reasoning,
    )


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ({"reasoning_effort": "high", "verbosity": "low"}, {}),
        ({"repeat_penalty": 3.0, "repeat_last_n": -1}, {"repetition_penalty": 3.0}),
        ({"max_tokens": -1}, {"max_tokens": None}),
        ({"max_tokens": None, "n_predict": 3}, {"max_tokens": 3}),
        ({"mirostat": 0, "mirostat_tau": 5, "tfs_z": 1, "repeat_last_n": 64, "stop": [""]}, {}),
    ],
    ids=str,
)
def test_other_servers_keys_are_honoured(client, talker, keys, options):
    truth = edgekit.load(talker).generate(HELLO, **{"max_tokens": 12} | options)
    assert_same(chat(client, talker, **keys), truth)


def test_a_reply_that_fails_its_last_check_says_why(client, talker):
    both = {"oneOf": [{"const": 1}, {"type": "integer", "minimum": 1, "maximum": 1}]}
    form = {"type": "json_schema", "json_schema": {"name": "one", "schema": both}}
    [choice] = chat(client, talker, response_format=form).choices
    assert (choice.message.content, choice.finish_reason) == ("1", "length")
    assert "valid under more than one" in choice.fault


def test_raw_text_without_a_limit_and_a_random_seed(client, talker):
    asked = {"model": talker.name, "prompt": "Once", "extra_body": {"ignore_eos": True}}
    assert client.completions.create(max_tokens=-1, **asked).usage.total_tokens == 256
    drawn = [client.completions.create(seed=-1, temperature=2, **asked) for _ in range(2)]
    assert drawn[0].choices[0].text != drawn[1].choices[0].text


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"repeat_penalty": 2, "repetition_penalty": 3}, "are one setting"),
        ({"repeat_penalty": 2, "repeat_last_n": 4}, "support repeat_last_n"),
        ({"mirostat": 2}, "support mirostat"),
        ({"max_tokens": -2}, "max_tokens: give 1 or more, or -1"),
        ({"reasoning_effort": "lots"}, "reasoning_effort"),
        ({"tool_choice": "required"}, "`tool_choice` needs `tools`"),
    ],
)
def test_what_cannot_be_honoured_is_refused_in_the_requests_words(client, talker, keys, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        chat(client, talker, **keys)


@pytest.mark.parametrize(
    ("keys", "variables"),
    [
        ({"reasoning_effort": "none"}, {"enable_thinking": False}),
        ({"reasoning_effort": "high"}, {"reasoning_effort": "high"}),
        ({"reasoning": {"effort": "low", "summary": "auto"}}, {"reasoning_effort": "low"}),
        ({"think": False}, {"enable_thinking": False}),
        ({"think": "high"}, {"reasoning_effort": "high"}),
        ({"thinking": {"type": "disabled"}, "reasoning_effort": "low"}, {"enable_thinking": False}),
        ({"verbosity": "low"}, {"verbosity": "low"}),
        ({"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": True}}, {}),
    ],
    ids=str,
)
def test_an_effort_reaches_the_template_that_knows_it(client, thinker, keys, variables):
    truth = edgekit.load(thinker).generate(HELLO, max_tokens=12, template_variables=variables)
    assert_same(chat(client, thinker, **keys), truth)


def test_a_replys_reasoning_comes_back_to_the_template(client, thinker):
    model, more = edgekit.load(thinker), {"role": "user", "content": "And?"}
    first = model.generate(HELLO, max_tokens=12)
    second = model.generate([*HELLO, first.message, more], max_tokens=12)
    assert f"<think>\n{first.reasoning}\n</think>" in tiny.tokenizer().decode(
        second.prompt_token_ids
    )
    renamed = ({"role": "assistant", key: first.reasoning} for key in ("reasoning", "thinking"))
    for message in (chat(client, thinker).choices[0].message, *renamed):
        assert_same(chat(client, thinker, [*HELLO, message, more]), second)
    replies = cli_json("chat", thinker, "--max-tokens", 12, input="Hello\nAnd?\n")["replies"]
    assert replies[1]["prompt_token_ids"] == second.prompt_token_ids


@pytest.mark.parametrize("name", ["talker", "thinker"])
def test_each_chunk_has_the_logprobs_of_its_own_tokens(client, name, request):
    letters = dict.fromkeys(tiny.tokenizer().convert_tokens_to_ids(list("abc")), 100)
    asked = {"model": request.getfixturevalue(name).name, "messages": HELLO, "max_tokens": 6}
    asked |= {"logprobs": True, "top_logprobs": 2, "logit_bias": letters, "n": 2}
    create, streamed = client.chat.completions.create, [[], []]
    for [choice] in (chunk.choices for chunk in create(stream=True, **asked)):
        scored = choice.logprobs.content if choice.logprobs else []
        text = choice.delta.content or getattr(choice.delta, "reasoning_content", "")
        assert "".join(each.token for each in scored) == text
        streamed[choice.index] += scored
    assert streamed == [choice.logprobs.content for choice in create(**asked).choices]


def test_text_that_may_be_a_stop_string_keeps_its_logprobs_with_it(client, talker):
    letter = tiny.tokenizer().convert_tokens_to_ids("a")
    asked = {"model": talker.name, "messages": HELLO, "max_tokens": 3, "logprobs": True}
    asked |= {"logit_bias": {letter: 100}, "stream": True}
    for stop, expected in [
        ("aaa", [("", 0), (None, 3)]),
        ("aaab", [("", 0), ("aaa", 3), (None, 0)]),
    ]:
        choices = (chunk.choices[0] for chunk in client.chat.completions.create(stop=stop, **asked))
        sent = [(c.delta.content, len(c.logprobs.content) if c.logprobs else 0) for c in choices]
        assert sent == expected


def test_streamed_raw_text_has_running_offsets(client, talker):
    asked = {"model": talker.name, "prompt": "Once", "logprobs": 1}
    whole = client.completions.create(**asked).choices[0].logprobs
    chunks = [c.choices[0].logprobs for c in client.completions.create(stream=True, **asked)]
    assert len(scored := list(filter(None, chunks))) > 5
    assert [offset for each in scored for offset in each.text_offset] == whole.text_offset


@pytest.mark.parametrize("stream", [False, True])
def test_no_response_holds_nan_or_infinity(onnx_bundle, embedder, stream, monkeypatch):
    def compute(self, inputs, first_slot, output, is_cancelled):
        output[:] = filling
        output[:, 70:71] = 0

    def post(path, **body):
        said = TestClient(app, "http://localhost").post(f"/v1/{path}", json=body)
        assert "NaN" not in said.text and "Infinity" not in said.text
        return said

    app = application({"a": edgekit.load(onnx_bundle), "b": edgekit.load(embedder)}, None, 4)
    monkeypatch.setattr(GraphDecoder, "compute", compute)
    filling, asked = -np.inf, {"max_tokens": 2, "stream": stream}
    assert "-9999" in post("completions", prompt="Hi", logprobs=2, **asked).text
    assert "-9999" in post("chat/completions", messages=HELLO, top_logprobs=2, **asked).text
    filling = np.nan
    assert "not finite" in post("completions", prompt="Ho", logprobs=2, **asked).text
    monkeypatch.setattr(edgekit.Embedder, "embed", lambda *_, **options: np.full((1, 8), np.nan))
    for encoding in ("float", "base64"):
        assert post("embeddings", input="Hi", encoding_format=encoding).status_code == 500


def averaged_windows(theirs, text, prompt):
    """Gives sentence-transformers' modules each window, and averages as OpenAI's cookbook does."""
    head = theirs.tokenizer(prompt)["input_ids"]
    body = theirs.tokenizer(text, add_special_tokens=False)["input_ids"]
    room, total = theirs.max_seq_length - len(head), 0
    for run in (body[start : start + room] for start in range(0, len(body), room)):
        ids = torch.tensor([[*head[:-1], *run, head[-1]]])
        given = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        given |= {"prompt_length": len(head) - 1} if prompt else {}
        with torch.no_grad():
            total += theirs.eval()(given)["sentence_embedding"][0].numpy() * len(run) / len(body)
    return total / np.linalg.norm(total) if len(theirs) == 3 else total


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_long_text_is_the_average_of_its_windows(family, tmp_path):
    theirs = tiny_encoders.save(tmp_path / "source", family)
    ours = edgekit.load(edgekit.convert(tmp_path / "source", output=tmp_path / "b", quant="f32"))
    for text in (tiny.TEXT[:1000], (tiny.TEXT * 3)[:14_000], " " * 20_000 + "hidden"):
        for prompt in ("", "Find this: "):
            truth = averaged_windows(theirs, text, prompt)
            np.testing.assert_allclose(ours.embed(text, prompt=prompt), truth, atol=1e-4)


def test_the_server_and_run_embed_long_passages_whole(client, embedder):
    def served_vectors(**keys):
        said = client.embeddings.create(model=embedder.name, input=texts, extra_body=keys)
        return np.array([entry.embedding for entry in said.data], "f4"), said.usage.prompt_tokens

    texts = [tiny.TEXT[:700].replace("\n", " ") + ending for ending in (" one end", " another")]
    (whole, tokens), (starts, fewer) = served_vectors(), served_vectors(truncate=True)
    assert np.array_equal(whole, edgekit.load(embedder).embed(texts))
    assert cli_json("run", embedder, input="\n".join(texts))["vectors"] == whole.tolist()
    assert not np.allclose(*whole) and np.array_equal(*starts)
    assert tokens > 400 > fewer == 200
    with pytest.raises(openai.BadRequestError, match="`truncate: true`"):
        served_vectors(truncate=False)


def test_one_long_line_does_not_pad_all_the_others(embedder, tmp_path):
    lines = [*(f"Line {n}" for n in range(400)), "word " * 100_000 + "end"]
    tracemalloc.start()
    try:
        done = cli("run", embedder, "--truncate", "-o", tmp_path / "v.npz", input="\n".join(lines))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (done.exit_code, peak_bytes < 200e6) == (0, True)  # Padded, they would take 800 MB.
    with np.load(tmp_path / "v.npz") as arrays:
        assert len(arrays["vectors"]) == len(lines)
        assert arrays["texts"][:-1].tolist() == lines[:-1]
        assert arrays["whole_texts"].tobytes().decode().split("\n") == lines


@pytest.mark.parametrize("line", ["/help", "/HELP", "/?", "/rest", "/imgae a.png", "/model"])
def test_chat_shows_its_commands_and_does_not_send_them(talker, line):
    done = cli("chat", talker, "--max-tokens", 1, "--json", input=line)
    assert json.loads(done.stdout)["messages"] == []
    assert "/reset" in done.stderr and "/exit" in done.stderr


def test_chat_sends_what_only_looks_like_a_command(talker):
    lines = ["/clear a table", "/usr/bin", "/no_think", "// a comment", "//help", "/Quit", "Late"]
    said = cli_json("chat", talker, "--max-tokens", 1, input="\n".join(lines))
    assert [message["content"] for message in said["messages"][::2]] == [*lines[:4], "/help"]
    assert "no pictures" in cli_json("chat", talker, input="/image a.png", exit_code=2)["error"]
