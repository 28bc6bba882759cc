"""The file, the workloads, resuming, and a lab of several hosts."""

import csv
import json
import os
import random
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from edgekit import InputError
from edgekit_agents.campaigns.conversations import parse_conversations
from edgekit_agents.campaigns.reading import read_campaign
from edgekit_zoo.files.yaml_documents import parse_document
from tests.support import tiny
from tests.support.fake_adbd import LLAMA_BENCH, write_programs
from tests.support.tools import EDGEKIT, cli, cli_json, trials, wait_until

HOSTILE = "=a'b\"; touch pwned $(touch pwned) <b>\u00e9"
FILE = """\
models:
  m: {bundle}
devices:
  d: local
workloads:
  w:
    kind: fixed
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "    kind: fixed",
            "    kind: fixed\n    new_token: 3",
            "line 8: workloads.w.new_token: unknown",
        ),
        (
            "    kind: fixed",
            "    kind: fixed\n    duration_s: 3",
            "line 8: workloads.w.duration_s: it has no",
        ),
        ("kind: fixed", "kind: latency", "line 2: models.m: no workload is for this model"),
        (
            "kind: fixed",
            "kind: conversation\n    file: no.txt",
            "line 8: workloads.w.file: Cannot read",
        ),
        ("d: local", "d: local\n  d: local", "line 5: devices.d: it is given twice"),
        ("d: local", "d: fax://1", "line 4: devices.d: There is no device 'fax'"),
        ("d: local", "d: ios://X", "line 2: models.m: it cannot run on d: it has no runner"),
        ("{bundle}", "nowhere", "line 2: models.m: "),
        (
            "{bundle}",
            "\n    convert: smollm2-135m\n    quant: w3",
            "line 2: models.m: The cpu target has no",
        ),
        ("{bundle}", "\n    convert: smollm2-135m\n    chunk: 0", "line 4: models.m.chunk: "),
        ("models:", "repeats: 0\nmodels:", "line 1: repeats: "),
        ("models:", "settings:\n  screen: off\nmodels:", "line 2: settings.screen: d has no such"),
        ("models:", "settings:\n  threads: [1, x]\nmodels:", "line 2: settings.threads: "),
        ("models:", "a: &a [*a]\nmodels:", "nested too deeply"),
    ],
)
def test_an_error_names_the_key_and_the_line(bundle, tmp_path, old, new, message):
    (tmp_path / "c.yaml").write_text(FILE.replace(old, new).replace("{bundle}", str(bundle)))
    assert (
        message
        in cli_json("campaign", tmp_path / "c.yaml", "-o", tmp_path / "r", exit_code=2)["error"]
    )
    assert not (tmp_path / "r").exists()


def test_a_dry_run_touches_nothing_and_rounds_are_shuffled(write_campaign):
    devices = {"a": "adb+tcp://127.0.0.1:1", "b": {"url": "local", "settings": {"threads": 1}}}
    arguments = write_campaign(devices, settings={"threads": [1, 2, 3, 4, 5]}, repeats=4)
    assert cli_json("campaign", *arguments, "--dry-run")["trials"] == (5 + 1) * 4
    assert "threads=5" in cli("campaign", *arguments, "--dry-run").stdout
    assert not arguments[-1].exists()
    order = [trial.cell.settings.threads for trial in read_campaign(arguments[0]).trials("a")]
    rounds = {tuple(order[n : n + 5]) for n in range(0, 20, 5)}
    assert len(rounds) > 1
    assert all(sorted(one) == [1, 2, 3, 4, 5] for one in rounds)


def test_every_workload_on_a_converted_model_with_text_that_stays_text(
    checkpoint, classifier, write_campaign, tmp_path
):
    (tmp_path / "talk.txt").write_text(f"{HOSTILE}\nEND\n\nHello", "utf-8")
    pictures = tiny.copy_of(classifier, tmp_path, HOSTILE)
    models = {HOSTILE: {"convert": str(checkpoint), "chunk": 16}, "pictures": str(pictures)}
    workloads = {
        "chat": {"kind": "conversation", "file": "talk.txt", "new_tokens": 6, "runs": 2},
        "long": {"kind": "sustained", "duration_s": 0.5, "prompt_tokens": 4, "new_tokens": 4},
        "quick": {"kind": "latency", "inferences": 3},
    }
    arguments = write_campaign({HOSTILE: "local"}, models=models, workloads=workloads)
    assert cli_json("campaign", *arguments)["statuses"] == {"ok": 4}
    assert not list(tmp_path.parent.rglob("pwned"))
    stored = {(t["model"] == HOSTILE, t["workload"]): t for t in trials(arguments[-1])}

    chat = stored[True, "chat"]
    events = map(
        json.loads, (arguments[-1] / "trials" / chat["id"] / "out.0").read_text().splitlines()
    )
    turns = [e for e in events if e["event"] == "trial" and not e["warmup"]]
    assert (len(turns), len(chat["result"]["samples"])) == (6, 2)
    assert turns[1]["prompt_tokens"] < turns[0]["prompt_tokens"]  # The first turn is in the cache.
    for is_text in (True, False):
        assert stored[is_text, "long"]["result"]["sustained"]["rate_at_first"] > 0
    with (arguments[-1] / "results.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["device"] for row in rows} == {f"'{HOSTILE}"}
    assert sum(bool(row["latency_p99_ms"]) for row in rows) == 2

    before = trials(arguments[-1])
    cli_json("campaign", *arguments)
    assert trials(arguments[-1]) == before
    assert cli("report", arguments[-1]).exit_code == 0


def test_a_model_entry_says_how_it_generates(talker, tmp_path):
    entries = {"plain": {}, "evicting": {"kv_budget": 32}, "guessing": {"draft": str(talker)}}
    campaign = {
        "models": {name: {"bundle": str(talker), **keys} for name, keys in entries.items()},
        "devices": {"here": "local"},
        "workloads": {"reply": {"kind": "fixed", "prompt_tokens": 40, "new_tokens": 8}},
        "repeats": 1,
    }
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(campaign))
    cli_json("campaign", tmp_path / "c.yaml", "-o", tmp_path / "r")
    results = {trial["model"]: trial["result"] for trial in trials(tmp_path / "r")}
    assert results["evicting"]["context"] == 32 < results["plain"]["context"]
    assert "draft" in results["guessing"]["settings"].keys() - results["plain"]["settings"].keys()


def test_results_of_a_later_format_or_a_foreign_folder_are_refused(write_campaign, tmp_path):
    arguments = write_campaign({"here": "local"})
    assert (
        "holds no campaign"
        in cli_json("campaign", arguments[0], "-o", tmp_path, exit_code=2)["error"]
    )
    cli_json("campaign", *arguments)
    tiny.edit_json(arguments[-1] / "campaign.json", format_version=2)
    assert "Upgrade" in cli_json("report", arguments[-1], exit_code=2)["error"]


@pytest.mark.parametrize("hosts", ["one host", "two hosts"])
def test_two_processes_never_use_a_device_at_once(phone, write_campaign, tmp_path, hosts):
    workloads = {"long": {"kind": "fixed", "new_tokens": 1, "runs": 10}}
    file, *_ = write_campaign(
        {"p": f"adb+tcp://{phone.address}"}, "ok", workloads=workloads, repeats=4
    )
    jealous = LLAMA_BENCH.replace(
        "read -r mood", '[ -e "$ROOT/busy" ] && : >"$ROOT/clash"\nread -r mood'
    )
    write_programs(tmp_path, {"llama-bench": jealous})
    cli_json("campaign", file, "-o", tmp_path / "first")
    processes = []
    for name in "ab":
        env = os.environ | (
            {"EDGEKIT_CACHE": str(tmp_path / f"{name}.cache")} if "two" in hosts else {}
        )
        processes.append(
            subprocess.Popen([*EDGEKIT, "campaign", file, "-o", tmp_path / name], env=env)
        )
    assert [process.wait() for process in processes] == [0, 0]
    assert len(phone.ran()) == 12
    assert not (phone.root / "clash").exists()


@pytest.mark.parametrize(
    ("count", "repeats"), [(3, 6), pytest.param(20, 50, marks=pytest.mark.long)]
)
def test_a_killed_host_dropped_links_and_a_lost_device(new_phone, write_campaign, count, repeats):
    lost, *others = phones = [new_phone() for _ in range(count)]
    devices = {phone.root.name: f"adb+tcp://{phone.address}" for phone in phones}
    workloads = {"short": {"kind": "fixed", "new_tokens": 1, "runs": 1}}
    arguments = write_campaign(devices, workloads=workloads, repeats=repeats, reconnect_s=3600)
    draw = random.Random(0)

    def stored():
        return len(list(arguments[-1].glob("trials/*/result.json")))

    def trouble_until(done):
        def step():
            if draw.random() < 0.2:
                draw.choice(others).drop_links()
            return done()

        wait_until(step, 1200)

    with subprocess.Popen([*EDGEKIT, "campaign", *arguments]) as host:
        try:
            trouble_until(lambda: stored() >= count * repeats // 4)
        finally:
            host.kill()
    before = len(lost.ran())
    with subprocess.Popen([*EDGEKIT, "campaign", *arguments]) as host:
        try:
            wait_until(lambda: len(lost.ran()) > before)
            lost.unplug()
            # The host would wait an hour for the lost phone, and the others finish meanwhile.
            trouble_until(lambda: all(len(phone.ran()) >= repeats for phone in others))
            assert len(lost.ran()) < repeats
        finally:
            host.kill()
    lost.plug_in()
    assert cli_json("campaign", *arguments)["statuses"] == {"ok": count * repeats}
    assert (
        len({(t["device"], t["repeat"]) for t in trials(arguments[-1])})
        == stored()
        == count * repeats
    )
    for phone in phones:
        assert len(phone.ran()) == len(set(phone.ran())) == repeats
        assert phone.settings() == {"screen": "Asleep", "screen_brightness": "77"}


def test_a_lab_of_dask_workers(bundle, phone, write_campaign, tmp_path):
    from distributed import Client, LocalCluster

    devices = {"here": "local", "phone": f"adb+tcp://{phone.address}", "nobodys": "local"}
    models = {"llama": {"llama_bench": "llama-bench", "model": "m.gguf"}}
    models["ours"] = {"bundle": str(bundle), "devices": ["here"]}
    arguments = write_campaign(devices, models=models, repeats=2)
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with LocalCluster(n_workers=0, **options) as cluster, Client(cluster) as client:
        workers = [
            subprocess.Popen(
                [
                    *(
                        sys.executable,
                        "-m",
                        "distributed.cli.dask_worker",
                        cluster.scheduler_address,
                    ),
                    *("--host", "127.0.0.1", "--no-dashboard", "--no-nanny"),
                    *("--resources", f"device-{name}=1"),
                ],
                env=os.environ | {"EDGEKIT_CACHE": str(tmp_path / name)},
            )
            for name in ("here", "phone")
        ]
        try:
            client.wait_for_workers(2, timeout=120)
            done = cli_json(
                "campaign", *arguments, "--scheduler", cluster.scheduler_address, exit_code=1
            )
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert (done["statuses"], len(phone.ran())) == ({"ok": 6, "offline": 2}, 2)
    assert list((tmp_path / "here").rglob("decoder.program"))
    assert not list((tmp_path / "phone").rglob("decoder.program"))


TURNS = st.lists(st.from_regex(r"[a-z\u00e9\"',]{1,8}", fullmatch=True), min_size=1, max_size=3)


@given(st.lists(TURNS, min_size=1, max_size=3))
def test_conversations_in_every_layout(talks):
    reply = {"role": "assistant", "content": "Yes"}
    chats = [
        {"messages": [m for t in turns for m in ({"role": "user", "content": t}, reply)]}
        for turns in talks
    ]
    assert parse_conversations("\n \n".join(map("\n".join, talks)), "a.txt") == talks
    assert parse_conversations(json.dumps(talks), "a.json") == talks
    assert parse_conversations("\n".join(map(json.dumps, chats)), "a.JSONL") == talks


KEYS = st.from_regex("[a-z]{1,4}", fullmatch=True)


@given(
    st.dictionaries(
        KEYS,
        st.recursive(KEYS, lambda v: st.lists(v) | st.dictionaries(KEYS, v), max_leaves=6),
        min_size=1,
    )
)
def test_a_document_keeps_its_values_and_their_lines(values):
    text = yaml.safe_dump(values)
    document = parse_document(text, "f")
    assert document.values == values
    assert all(key in text.splitlines()[document.lines[(key,)] - 1] for key in values)


@given(st.lists(st.sampled_from([*"a:-[]{},\n ?", "&x ", "*x", "<<: ", "null"])))
def test_any_other_document_is_an_input_error(pieces):
    with suppress(InputError):
        assert isinstance(parse_document("".join(pieces), "f").values, dict | list | str | None)


@pytest.mark.parametrize(
    ("precision", "rounds", "too_wide"), [("20%", 3, 0), (0.07, 4, 0), (0.01, 6, 1)]
)
def test_rounds_go_on_until_the_intervals_are_as_narrow_as_asked(
    write_campaign, tmp_path, precision, rounds, too_wide
):
    file, _, results = write_campaign({"here": "local"}, precision=precision, max_repeats=6)
    # The fake's prompts take 48, 52, 50, 50, 50 and 50 ms.
    counting = f'f="{tmp_path}/$p"; echo >>"$f"\n'
    counting += 'case $(($(wc -l <"$f"))) in 1) t=48;; 2) t=52;; *) t=50;; esac'
    script = tmp_path / "llama-bench"
    script.write_text(
        script.read_text().replace("ms=$((p > 0 ? 50", f"{counting}\nms=$((p > 0 ? t")
    )
    for _ in range(2):  # Resuming measures nothing again.
        summary = cli_json("campaign", file, "-o", results)
        assert (summary["trials"], len(summary["too_wide"])) == (rounds, too_wide)
    assert (
        cli_json("report", results)["cells"][0]["trials"]
        == len((tmp_path / "8").read_text())
        == rounds
    )
