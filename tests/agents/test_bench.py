import json
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from edgekit.binding.library import Role
from edgekit.llm.loading import session_on
from edgekit.runner import text_trials
from edgekit.runner.jobs import run_job
from edgekit.runner.protocol import Finished, Job, Loaded, Trial, parse_events
from edgekit.runner.text_trials import time_reply
from edgekit_agents.measuring.figures.results import summarize, timings_of
from edgekit_agents.measuring.measurement import Workload
from tests.support import tiny
from tests.support.tools import cli, cli_json

SMALL = ("--prompt-tokens", 40, "--new-tokens", 6, "--threads", 1)


def test_bench(bundle):
    result = cli_json("bench", bundle, *SMALL, "--repeats", 3)
    assert (len(result["samples"]), result["threads"], result["decode_depth"]) == (3, 1, 40)
    rates = sorted(sample["decode_tokens_per_s"] for sample in result["samples"])
    assert result["decode_tokens_per_s"] == rates[1]
    assert result["spread"]["decode_tokens_per_s"] == {"min": rates[0], "max": rates[2]}
    nulls = {key for key, value in result.items() if value is None}
    assert nulls == set(result["unmeasured"])
    assert "not asked for" in result["unmeasured"]["energy_j"]


def test_peak_memory_is_the_runners_and_not_the_callers(bundle):
    ballast = np.ones(400 << 20, np.uint8)
    result = edgekit.bench(bundle, prompt_tokens=4, new_tokens=2, repeats=1)
    assert 0 < result.peak_rss_bytes < ballast.nbytes


def test_one_new_token_has_no_decode_rate(bundle):
    shown = cli("bench", bundle, "--prompt-tokens", 4, "--new-tokens", 1).stdout
    assert "not measured: the only new token came out of prefill" in shown


class Clockwork:
    """A decoder on which each token takes one second."""

    processor, chunk, caches, states, now = "cpu", 8, (), (), 0

    def compute(self, inputs, first_slot, output, is_cancelled):
        self.now += len(inputs)
        output[:] = 0


def test_a_trial_counts_prefill_apart_and_only_the_tokens_that_it_computed():
    session = session_on(decoder := Clockwork(), vocab_size=16, context=100)
    for length, computed in ((10, 10), (13, 3)):
        trial, _ = time_reply(session, list(range(1, length + 1)), 4, clock=lambda: decoder.now)
        assert (trial.first_token_s - trial.start_s, trial.prompt_tokens) == (computed, computed)
        assert (trial.end_s - trial.first_token_s, trial.new_tokens) == (3, 4)


def test_every_repeat_computes_its_whole_prompt(bundle, tmp_path):
    job = Job(bundle=str(bundle), prompt_tokens=40, new_tokens=6, repeats=2, threads=1)
    counts = [(e.prompt_tokens, e.new_tokens) for e in run_job(job, tmp_path) if type(e) is Trial]
    assert counts == [(40, 6)] * 3


def test_the_runner_speculates_as_generate_does(bundle, float_bundle, tmp_path, monkeypatch):
    sessions, real = [], text_trials.open_session
    monkeypatch.setattr(
        text_trials, "open_session", lambda *a: sessions.append(real(*a)) or sessions[-1]
    )
    sizes = {"prompt_tokens": 60, "new_tokens": 40, "repeats": 1, "warmup": 0}
    for options, guessed in (({}, False), ({"draft": str(bundle)}, True)):
        events = run_job(Job(bundle=str(float_bundle), **sizes, **options), tmp_path)
        assert [e.new_tokens for e in events if type(e) is Trial] == [40]
        assert bool(sessions[-1].run("status", {})["computed_tokens"][Role.DRAFT]) == guessed


def test_bench_takes_a_draft_prompt_lookup_and_a_kv_budget(bundle, float_bundle):
    flags = "--draft", bundle, "--prompt-lookup", "--kv-budget", 32, "--repeats", 1
    result = cli_json("bench", float_bundle, *flags, "--prompt-tokens", 300, "--new-tokens", 6)
    assert result["context"] == 32 and result["decode_tokens_per_s"] > 0
    assert "--kv-budget" in cli_json("bench", bundle, "--kv-policy", "scored", exit_code=2)["error"]


def test_rates_use_the_tokens_produced_and_skip_the_warmup():
    asked = Workload(kind="fixed", prompt_tokens=10, new_tokens=32)
    loaded = Loaded(
        target="cpu", quant="w8", cpu="c", threads=1, context=64, load_s=1, reference_kl=0
    )
    trial = Trial(warmup=False, prompt_tokens=10, new_tokens=3, start_s=1, first_token_s=3, end_s=7)
    cold = trial.model_copy(update={"warmup": True, "end_s": 100})
    result = summarize("b", "local", asked, timings_of([loaded, cold, trial]))
    assert (result.prefill_tokens_per_s, result.decode_tokens_per_s) == (5, 0.5)
    assert (result.time_to_first_token_ms, result.latency_ms) == (2000, 6000)
    assert "peak_rss_bytes" in result.unmeasured


def test_wrong_results_are_not_timed(onnx_bundle, tmp_path):
    copy = tiny.copy_of(onnx_bundle, tmp_path)
    tiny.edit_json(copy / "edgekit.json", lambda m: m["text"]["ropes"][0].update(scale=3))
    assert "wrong results" in cli_json("bench", copy, *SMALL, exit_code=3)["error"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prompt-tokens", 250, "--new-tokens", 7], "250 prompt tokens and 7 new"),
        (["--repeats", 0], "repeats"),
        (["--threads", 0, "--prompt-tokens", 4], "threads"),
        (["--device", "fax://1"], "no device 'fax'"),
    ],
)
def test_bad_options(bundle, flags, message):
    assert message in cli_json("bench", bundle, *flags, exit_code=2)["error"]


def test_a_killed_runner_is_reported(bundle, monkeypatch, tmp_path):
    (tmp_path / "python").write_text("#!/bin/sh\necho noise\nkill -9 $$\n")
    (tmp_path / "python").chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(edgekit.EdgekitError, match="killed by SIGKILL"):
        edgekit.bench(bundle)


@given(st.text(), st.integers(0, 2**60))
def test_events_parse_and_noise_does_not(noise, peak):
    line = json.dumps({"event": "finished", "peak_rss_bytes": peak, "later": 1})
    assert list(parse_events(f"x{noise}\n{line}\nx{line}")) == [Finished(peak_rss_bytes=peak)]
