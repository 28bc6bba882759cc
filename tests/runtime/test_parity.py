"""One request gives one reply: Python on its wheels, against C on the Rust crate."""

import json
from ctypes import CDLL, byref, c_char_p, c_void_p

import pytest

import edgekit
from edgekit.binding.library import Error, Options, Work
from tests.support import parity
from tests.support.libraries import text_library

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("parity")


@pytest.fixture(scope="module")
def cases(folder):
    return parity.write(folder)


@pytest.fixture(scope="module")
def in_c(folder, cases):
    """Calls ``edgekit_run`` or ``edgekit_chat`` for a case, and returns the result."""
    library, error = CDLL(str(text_library())), Error()
    models = {False: c_void_p(), True: c_void_p()}
    for has_draft, model in models.items():
        settings = json.dumps({"draft": str(folder / "draft") if has_draft else None})
        options = byref(Options(settings=settings.encode()))
        code = library.edgekit_open(bytes(folder / "model"), options, byref(model), byref(error))
        assert not code, error.message

    def call(name, case, given):
        result, function = c_char_p(), getattr(library, f"edgekit_{name}")
        code = function(models[case["has_draft"]], given, None, None, byref(result), byref(error))
        assert not code, (case["name"], error.message)
        return json.loads(result.value)

    yield call
    for model in models.values():
        library.edgekit_close(model)


def test_the_set_has_what_it_promises(cases):
    replies = {case["name"]: case["reply"] for case in cases}
    assert len(replies) == 50
    assert len({str(reply["token_ids"]) for reply in replies.values()}) >= 35
    for name in [*parity.FORMS, "stop", "reasoning and a schema", "a schema after a call"]:
        assert replies[name]["finish_reason"] == "stop", name
    for name in ("tool find", "tool set", "tool required", "reasoning and a tool"):
        assert replies[name]["tool_calls"], name
    for name in ("reasoning", "reasoning and a schema"):
        assert replies[name]["reasoning"] and replies[name]["text"], name


def test_a_draft_changes_no_reply_of_pythons(folder, cases):
    model = edgekit.load(folder / "model", draft=folder / "draft")
    for case in filter(lambda case: case["has_draft"], cases):
        assert parity.reply_of(model, case["request"]) == case["reply"], case["name"]


def test_a_job_in_c_gives_pythons_tokens(cases, in_c):
    for case in cases:
        reply = in_c("run", case, byref(Work(b"generate", json.dumps(case["request"]).encode())))
        for call in reply["tool_calls"]:
            del call["id"]
        assert {key: reply[key] for key in case["reply"]} == case["reply"], case["name"]


def test_a_chat_in_c_gives_pythons_reply(cases, in_c):
    for case in cases:
        whole, expected = in_c("chat", case, json.dumps(case["chat"]).encode()), case["reply"]
        [choice] = whole["choices"]
        message = choice["message"]
        calls = [call["function"] for call in message.get("tool_calls", [])]
        found = {
            "text": message["content"] or "",
            "reasoning": message.get("reasoning_content", ""),
            "finish_reason": choice["finish_reason"],
            "tool_calls": [call | {"arguments": json.loads(call["arguments"])} for call in calls],
        }
        assert found == {key: expected[key] for key in found}, case["name"]
        assert whole["usage"]["prompt_tokens"] == len(expected["prompt_token_ids"]), case["name"]
