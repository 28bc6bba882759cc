"""Campaigns that compare a bundle with servers, and add task quality."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgekit_agents.measuring import endpoints
from edgekit_agents.measuring.endpoints import parse_stream
from edgekit_agents.status import DeviceError
from tests.support.serving import served
from tests.support.tools import cli_json, free_port, trials


def test_one_report_has_a_device_a_server_and_task_quality(
    talker, write_campaign, tmp_path, monkeypatch
):
    (tmp_path / "q.csv").write_text("One and one?,1,2,3,4,B\nSnow is?,white,red,hot,dry,A\n")
    (tmp_path / "talk.txt").write_text("Hello\nAnd then?\n")
    monkeypatch.setattr(endpoints, "secrets", SimpleNamespace(token_hex=str))
    monkeypatch.setenv("GOOD", "first-secret")
    monkeypatch.setenv("BAD", "second-secret")
    workloads = {
        "short": {"kind": "fixed", "prompt_tokens": 50, "new_tokens": 12, "runs": 2},
        "chat": {"kind": "conversation", "file": "talk.txt", "new_tokens": 12, "runs": 1},
    }
    with served(talker, EDGEKIT_API_KEY="first-secret") as url:
        models = {
            "own": str(talker),
            "edge": {"endpoint": url, "key_env": "GOOD"},
            "locked": {"endpoint": url, "key_env": "BAD"},
            "absent": {"endpoint": f"http://127.0.0.1:{free_port()}/v1"},
        }
        keys = {"models": models, "workloads": workloads, "choices": "q.csv", "retries": 0}
        arguments = write_campaign({"here": "local"}, **keys)
        assert cli_json("campaign", *arguments, exit_code=1)["statuses"] == {"ok": 4, "failed": 4}
    stored = {t["model"]: t for t in trials(arguments[-1]) if t["workload"] == "short"}
    result = stored["edge"]["result"]
    assert (result["launch"], result["energy_j"]) == ("network", None)
    assert result["prompt_tokens"] > 50 and 0 < result["new_tokens"] <= 12
    assert 0 < result["time_to_first_token_ms"] < result["latency_ms"]
    assert "answered 401" in stored["locked"]["message"]
    assert "did not answer" in stored["absent"]["message"]
    scores = cli_json("eval", talker, "--task", "choice", "--data", tmp_path / "q.csv")
    assert (stored["own"]["choice"], stored["edge"]["choice"]) == (scores, None)
    cells = cli_json("report", arguments[-1])["cells"]
    assert {(c["model"], c["device"]) for c in cells if c["trials"]} == {
        ("own", "here"),
        ("edge", "endpoint"),
    }
    assert "Order-free" in (arguments[-1] / "report.html").read_text("utf-8")
    files = [path for path in arguments[-1].rglob("*") if path.is_file()]
    assert not any(b"-secret" in path.read_bytes() for path in files)


@given(st.lists(st.text()), st.sampled_from(["data:", "data: "]), st.sampled_from(["\n", "\r\n"]))
def test_a_stream_gives_its_pieces(pieces, start, end):
    events = [json.dumps({"choices": [{"delta": {"content": piece}}]}) for piece in pieces]
    lines = [line for event in [*events, "[DONE]"] for line in (": ping", start + event, "")]
    chunks = parse_stream(f"{line}{end}" for line in lines)
    assert [chunk.choices[0].delta.content for chunk in chunks] == pieces


@given(
    st.text().filter(lambda data: not data.strip().startswith(("{", "[DONE]")))
    | st.just('{"error": 1}')
)
def test_anything_else_is_a_failure(data):
    with pytest.raises(DeviceError, match="The endpoint"):
        list(parse_stream(["data: " + data]))
