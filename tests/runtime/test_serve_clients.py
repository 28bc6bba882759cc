"""What apps do with the server, through the libraries that they use."""

import json
import re
import sys
from typing import Literal

import numpy as np
import openai
import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from pydantic import BaseModel, Field
from starlette.testclient import TestClient

import edgekit
from edgekit.serve.app import application
from tests.support import tiny
from tests.support.serving import served
from tests.support.tools import ROOT, run

HELLO = [{"role": "user", "content": "Hello"}]
PAGE = "http://localhost:5173"


class Light(BaseModel):
    """Sets a light."""

    room: Literal["hall", "attic"]
    level: int = Field(ge=0, le=9)


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roomy")
    source = tiny.save(folder / "source", tie_word_embeddings=False, max_position_embeddings=1024)
    return edgekit.convert(source, output=folder / "roomy", quant="f32", context=1024).bundle


@pytest.fixture(scope="module")
def url(roomy, talker, embedder):
    with served(roomy, talker, embedder) as found:
        yield found


@pytest.fixture(scope="module")
def client(url):
    return openai.OpenAI(base_url=url, api_key="none", max_retries=0, timeout=120)


def test_openai_parses_a_reply_and_runs_a_tool_loop(client):
    chat, tools = client.chat.completions, [openai.pydantic_function_tool(Light)]
    parsed = chat.parse(model="roomy", messages=HELLO, response_format=Light).choices[0].message
    assert isinstance(parsed.parsed, Light)
    asked = {"model": "roomy", "tools": tools, "parallel_tool_calls": False, "max_tokens": 99}
    [first] = chat.create(messages=HELLO, tool_choice="required", **asked).choices
    [call] = first.message.tool_calls
    assert (first.finish_reason, first.message.content) == ("tool_calls", None)
    with chat.stream(messages=HELLO, tool_choice="required", **asked) as stream:
        [streamed] = stream.get_final_completion().choices[0].message.tool_calls
    assert streamed.function.parsed_arguments == Light.model_validate_json(call.function.arguments)
    result = {"role": "tool", "tool_call_id": call.id, "content": "Done"}
    last = chat.create(messages=[*HELLO, first.message, result], **asked)
    assert last.choices[0].message.content
    assert last.usage.prompt_tokens_details.cached_tokens > 200


def test_langchain_binds_tools_structures_output_and_embeds(url, embedder):
    reach = {"base_url": url, "api_key": "none", "max_retries": 0}
    model = ChatOpenAI(model="roomy", max_tokens=99, **reach)
    for method in ("json_schema", "function_calling"):
        assert isinstance(model.with_structured_output(Light, method=method).invoke("Hi"), Light)
    first = model.bind_tools([Light], tool_choice="Light").invoke("Hi")
    [call] = first.tool_calls
    Light(**call["args"])
    messages = [HumanMessage("Hi"), first, ToolMessage("Done", tool_call_id=call["id"])]
    assert model.bind_tools([Light]).invoke(messages).content
    vectors = OpenAIEmbeddings(check_embedding_ctx_length=False, **reach).embed_documents(["Hi"])
    assert np.array_equal(vectors, edgekit.load(embedder).embed(["Hi"]))


def test_the_name_chooses_the_model(client, talker, embedder):
    assert {m.id for m in client.models.list()} == {"roomy", talker.name, embedder.name}
    found = client.embeddings.create(model=embedder.name, input=["a", "b c"])
    truth = edgekit.load(embedder).embed(["a", "b c"])
    assert np.array_equal([entry.embedding for entry in found.data], truth)
    with pytest.raises(openai.NotFoundError, match="roomy"):
        client.chat.completions.create(model="other", messages=HELLO)
    with pytest.raises(openai.BadRequestError, match="needs a language model"):
        client.chat.completions.create(model=embedder.name, messages=HELLO)
    with pytest.raises(openai.BadRequestError, match="index 0 is over"):
        client.embeddings.create(
            model=embedder.name, input="word " * 200, extra_body={"truncate": False}
        )


def test_completions_with_choices_biases_and_logprobs(client, roomy):
    model, asked = edgekit.load(roomy), {"model": "roomy", "prompt": "Once", "max_tokens": 6}
    truth = model.generate("Once", raw=True, max_tokens=6)
    [choice] = client.completions.create(logprobs=2, **asked).choices
    assert choice.text == "".join(
        chunk.choices[0].text for chunk in client.completions.create(stream=True, **asked)
    )
    rows = model.logits(truth.prompt_token_ids + truth.token_ids)[-7:-1]
    expected = rows.max(axis=1) - np.log(np.exp(rows).sum(axis=1))
    assert choice.text == truth.text
    assert choice.logprobs.token_logprobs == pytest.approx(expected, abs=1e-4)
    [letter] = tiny.tokenizer().encode("a", add_special_tokens=False)
    assert client.completions.create(logit_bias={letter: 100}, **asked).choices[0].text == "a" * 6
    several = client.completions.create(n=3, temperature=2, seed=1, **asked).choices
    assert len({choice.text for choice in several}) == 3


def test_a_short_request_does_not_cost_a_long_prompt(client):
    def cached(text):
        messages = [{"role": "user", "content": text}]
        reply = client.chat.completions.create(
            model="roomy", messages=messages, max_tokens=1, user="one"
        )
        return reply.usage.prompt_tokens_details.cached_tokens

    first, _, again = map(cached, (tiny.TEXT[:900], "Hi", tiny.TEXT[:900] + "?"))
    assert first < 50 < 400 < again


def test_what_clients_send_is_taken_and_is_not_logged(talker):
    model, lines = edgekit.load(talker), []
    app = application({"tiny": model}, None, 4, log=lines.append)
    loose = {"top_p": 0, "top_k": -1, "temperature": 1, "stop": None, "tools": None, "n": None}
    body = {"model": "secret", "messages": HELLO, "max_tokens": 5, **loose}
    said = TestClient(app, base_url="http://localhost").post("/v1/chat/completions", json=body)
    truth = model.generate(HELLO, max_tokens=5).text
    assert said.json()["choices"][0]["message"]["content"] == truth
    facts = r"model=tiny prompt=\d+ cached=0 new=5 finish=length"
    assert re.fullmatch(rf"[-\d :]+ /v1/chat/completions 200 [\d.]+s {facts}", "\n".join(lines))


@pytest.mark.parametrize("origins", [[], [PAGE]])
def test_only_the_pages_that_are_named_may_call(talker, origins):
    app = application({"tiny": edgekit.load(talker)}, None, 4, origins)
    for page in (PAGE, "http://elsewhere.example"):
        headers = {"Origin": page, "Access-Control-Request-Method": "POST"}
        said = TestClient(app, "http://localhost").options("/v1/completions", headers=headers)
        assert (said.headers.get("access-control-allow-origin") == page) == (page in origins)


def test_the_notes_example_answers_in_json(embedder, tmp_path):
    source = tiny.save(tmp_path / "source", tie_word_embeddings=False, max_position_embeddings=4096)
    made = edgekit.convert(source, output=tmp_path / "b", quant="f32", context=4096).bundle
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.MD").write_text(tiny.TEXT[:900], "utf-8")
    said = run(
        sys.executable, ROOT / "examples/notes/notes.py", embedder, made, tmp_path / "notes", "Why?"
    )
    assert json.loads(said).keys() == {"answer", "file"}
