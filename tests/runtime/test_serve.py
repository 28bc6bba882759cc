"""The real server on loopback, with OpenAI's own client."""

import base64
import http.client
import io
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import edgekit
from edgekit.bundle.vision import Tiling
from edgekit.llm import pictures
from edgekit.serve.requests import ChatRequest, parse_request
from edgekit.serve.uploads import MAX_BODY_BYTES
from edgekit_zoo.vision.drawings import drawing
from tests.support import tiny_idefics
from tests.support.serving import served
from tests.support.tools import cli_json, run, wait_until

HELLO = [{"role": "user", "content": "Hello"}]
ENDLESS = {"messages": HELLO, "max_tokens": 10**6, "ignore_eos": True}
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def url(talker):
    with served(talker, "--queue", 4, "--parallel", 2, "--kv-budget", 128) as found:
        yield found


def client(url, key="none"):
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=120)


def chat(url, messages=HELLO, key="none", **options):
    return client(url, key).chat.completions.create(model="any", messages=messages, **options)


def sent(url, body, headers=JSON, method="POST", path="/v1/chat/completions"):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)
    connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
    return connection


def answer(*arguments, **options):
    with closing(sent(*arguments, **options)) as connection:
        response = connection.getresponse()
        return response.status, json.load(response)


def requests(url):
    return answer(url, None, method="GET", path="/health")[1]["requests"]


@pytest.mark.parametrize("options", [{}, {"temperature": 1.5, "top_p": 0.9, "seed": 4}])
def test_whole_and_streamed_replies_are_those_of_generate(url, talker, options):
    truth = edgekit.load(talker).generate(HELLO, max_tokens=30, **options)
    whole = chat(url, max_completion_tokens=30, user="ignored", **options)
    assert whole.choices[0].message.content == truth.text != ""
    assert whole.choices[0].finish_reason == truth.finish_reason
    counts = whole.usage.prompt_tokens, whole.usage.completion_tokens
    assert counts == (len(truth.prompt_token_ids), len(truth.token_ids))
    usage = {"include_usage": True}
    *chunks, last = chat(url, max_tokens=30, stream=True, stream_options=usage, **options)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == truth.text
    assert chunks[-1].choices[0].finish_reason == truth.finish_reason
    assert (last.usage.prompt_tokens, last.usage.completion_tokens) == counts
    assert [model.id for model in client(url).models.list()] == [talker.name]


def test_twenty_clients_each_get_their_own_answer_or_429(url, talker):
    def ask(number):
        messages = [{"role": "user", "content": f"Question {number}"}]
        try:
            return chat(url, messages, max_tokens=40).choices[0].message.content
        except openai.RateLimitError as error:
            assert "queue of 4 is full" in str(error)
            return None

    model = edgekit.load(talker)
    truths = [model.generate(f"Question {number}", max_tokens=40).text for number in range(20)]
    assert len(set(truths)) > 10
    with ThreadPoolExecutor(20) as pool:
        with closing(sent(url, ENDLESS)), closing(sent(url, ENDLESS)):
            wait_until(lambda: requests(url) == 2)
            asked = [pool.submit(ask, number) for number in range(20)]
            wait_until(lambda: sum(future.done() for future in asked) == 16)
        pairs = [(f.result(), truth) for f, truth in zip(asked, truths, strict=True)]
    assert [ours == truth for ours, truth in pairs if ours is not None] == [True] * 4


def test_a_reply_does_not_wait_for_an_endless_one(url, talker):
    with closing(sent(url, ENDLESS)):
        wait_until(lambda: requests(url) == 1)
        reply = chat(url, max_tokens=40).choices[0].message.content
    assert reply == edgekit.load(talker).generate(HELLO, max_tokens=40).text
    wait_until(lambda: requests(url) == 0)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_cancels_its_work_and_its_place(url, stream):
    with closing(sent(url, ENDLESS | {"stream": stream})), closing(sent(url, ENDLESS)):
        wait_until(lambda: requests(url) == 2)
    wait_until(lambda: requests(url) == 0)
    assert chat(url, max_tokens=2, timeout=20).usage.completion_tokens == 2


def parted(part):
    return {"messages": [{"role": "user", "content": [part]}]}


def picture(url):
    return parted({"type": "image_url", "image_url": {"url": url}})["messages"]


@pytest.mark.parametrize(
    ("body", "headers", "status", "message"),
    [
        (b"{", JSON, 400, "JSON"),
        (b"\xff", JSON, 400, "UTF-8"),
        (b"[" * 100_000, JSON, 400, "The request"),
        (b'{"messages": [{"role": "user", "content": "\\ud800"}]}', JSON, 400, ""),
        ({"messages": []}, JSON, 400, "messages"),
        ({"messages": [{"role": "user"}]}, JSON, 400, "content"),
        ({"messages": HELLO, "temperature": -1}, JSON, 400, "temperature"),
        ({"messages": HELLO, "temperature": -1, "stream": True}, JSON, 400, "temperature"),
        ({"messages": HELLO, "best_of": 2}, JSON, 400, "does not support best_of"),
        ({"messages": HELLO, "tools": [{}]}, JSON, 400, "needs a name"),
        ({"messages": picture("data:image/png;base64,")}, JSON, 400, "takes no pictures"),
        (parted({"type": "image", "image": "a.png"}), JSON, 400, "of the type image_url"),
        (parted({"type": "video", "video": "a.mp4"}), JSON, 400, "messages.0.content.0.type"),
        ({"messages": HELLO}, {"Content-Type": "text/plain"}, 415, "application/json"),
        ({"messages": HELLO}, JSON | {"Host": "elsewhere.example"}, 403, "only as localhost"),
        (b" " * (MAX_BODY_BYTES + 1), JSON, 413, "32 MiB"),
    ],
    ids=lambda value: str(value[:20] if isinstance(value, bytes) else value)[:40],
)
def test_a_bad_request_is_refused_and_the_server_stays_up(url, body, headers, status, message):
    found, said = answer(url, body, headers)
    assert (found, message in said["error"]["message"]) == (status, True), said
    assert answer(url, {"messages": HELLO, "max_tokens": 1})[0] == 200


def test_pictures_a_key_and_a_full_context(tmp_path):
    source = tiny_idefics.save(tmp_path / "source")[0]
    bundle = edgekit.convert(source, output=tmp_path / "vlm", quant="f32").bundle
    drawing(1).save(file := io.BytesIO(), "PNG")
    messages = picture(f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}")
    messages[0]["content"].append({"type": "text", "text": "What?"})
    truth = edgekit.load(bundle).generate("What?", images=[drawing(1)], max_tokens=9)
    with served(bundle, EDGEKIT_API_KEY="secret") as url:
        reply = chat(url, messages, "secret", max_tokens=9)
        assert reply.choices[0].message.content == truth.text
        assert reply.usage.prompt_tokens == len(truth.prompt_token_ids)
        with pytest.raises(openai.AuthenticationError):
            chat(url, messages, "wrong")
        for asked, message in [
            (picture(f"{url}/a.png"), "fetches nothing"),
            (picture(str(tmp_path)), "fetches nothing"),
            (picture("data:image/png;base64,AAAA"), "picture"),
            (messages * 33, "32 pictures"),
            ([{"role": "user", "content": "word " * 9000}], "context_length_exceeded"),
        ]:
            with pytest.raises(openai.BadRequestError, match=message):
                chat(url, asked, "secret", stream=True)


def test_many_large_pictures_are_held_only_as_large_as_the_model_sees_them(monkeypatch):
    monkeypatch.setattr(pictures, "_MOST_WHOLE_PIXELS", 100_000)
    tiling, large = Tiling.model_construct(tile_size=32, tiles=4), Image.new("RGB", (400, 200))
    sizes = [frame.size for frame in pictures.decoded([large] * 3, tiling, None)]
    assert (sizes, large.size) == ([(400, 200), (128, 64), (128, 64)], (400, 200))


def test_it_does_not_start_without_a_key_elsewhere_or_on_a_taken_port(url, tmp_path, bundle):
    said = cli_json("serve", tmp_path / "absent", "--host", "0.0.0.0", exit_code=2)
    assert "needs a key" in said["error"]
    said = cli_json("serve", bundle, "--port", urlsplit(url).port, exit_code=2)
    assert "already in use" in said["error"]


_KEYS = st.sampled_from(
    ["role", "content", "type", "text", "image_url", "url", "stop", "seed", "n", "stream", "top_k"]
)
_WORDS = st.sampled_from(["user", "text", "image_url", "data:;base64,A", ""])
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def model(talker):
    return edgekit.load(talker)


@given(more=st.dictionaries(_KEYS, _VALUES, max_size=2), content=st.text(max_size=20) | _VALUES)
def test_any_request_is_understood_or_refused(model, more, content):
    messages = [{"role": "user", "content": content}]
    body = json.dumps({"messages": messages, "max_tokens": 1, **more}).encode()
    try:
        request = parse_request(body, ChatRequest)
        usage = model.chat(request.body, images=request.pictures)["usage"]
    except edgekit.InputError:
        assert more or not isinstance(content, str)
    else:
        if not isinstance(content, list):
            truth = model.generate(messages, max_tokens=0).prompt_token_ids
            assert usage["prompt_tokens"] == len(truth)


_MANY_CHOICES = """
import re, sys, edgekit
model = edgekit.load(sys.argv[1], threads=1)
schema = {"properties": {f"k{n}": {"type": "string", "maxLength": 50} for n in range(200)}}
form = {"type": "json_object", "schema": schema}
for n in (1, 16):
    model.complete({"prompt": ["a", "b"], "n": n, "max_tokens": 1, "response_format": form})
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_memory_does_not_grow_with_the_number_of_choices(talker):
    few, many = map(int, run(sys.executable, "-c", _MANY_CHOICES, talker).split())
    assert many < 1.2 * few
