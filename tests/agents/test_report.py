"""The page in Chromium, and the gate against a baseline. The trials here are made up."""

import re
from datetime import datetime, timedelta
from html.parser import HTMLParser

import numpy as np
import pytest

from edgekit.runner.protocol import Loaded
from edgekit_agents.campaigns.store import Record, opened
from edgekit_agents.devices import Facts
from edgekit_agents.measuring.energy import Energy, PhaseEnergy
from edgekit_agents.measuring.measurement import Workload
from edgekit_agents.measuring.outcomes import Timeline
from edgekit_agents.measuring.results import Sample, Timings, summarize
from edgekit_agents.reports.cells import pareto_front
from tests.support.tools import cli_json, program, run

HOSTILE = "</text></svg><script>document.title='pwned'</script><img src=x> $\\frac{$"
RATES = [100, 102, 98, 101, 99]


def trial(number, rate, model="m", device="d", launch="shell", covers=None, kl=0.01):
    workload = Workload(kind="fixed")
    sample = Sample(latency_ms=1e5 / (rate or 1), decode_tokens_per_s=rate)
    loaded = Loaded(target="cpu", quant="w8", cpu="c", threads=1, load_s=1)
    result = summarize(model, device, workload, Timings(loaded, [sample]))
    result.launch, result.facts = launch, Facts(identity="i", system=HOSTILE)
    if covers:
        figures = dict.fromkeys(PhaseEnergy.model_fields, 1) | {"gross_j_per_token": 5 / rate}
        result.energy = Energy(
            source="s",
            covers=covers,
            update_period_s=1,
            clock_uncertainty_s=0,
            phases={"decode": figures},
        )
    return Record(
        id=f"t{number}",
        model=model,
        device=device,
        workload="w",
        settings="",
        repeat=number,
        attempts=1,
        edgekit="0",
        sha256="",
        size_bytes=1,
        status="ok" if rate else "hang",
        message=HOSTILE,
        finished=datetime(2026, 1, 1) + timedelta(minutes=number),
        method={"workload": workload.model_dump()},
        kl=kl,
        top1_agreement=1,
        result=result if rate else None,
        timeline=Timeline(phases=[("idle", 0, 1), ("decode", 1, 2)], power_w=[(0, 1), (2, 5)]),
    )


def results(folder, *groups):
    """Each group is rates, and what else its trials share."""
    rows = [(rate, more) for rates, more in groups for rate in rates]
    with opened(folder) as store:
        store.begin(HOSTILE, HOSTILE, [f"t{number}" for number in range(len(rows))])
        for number, (rate, more) in enumerate(rows):
            store.add(trial(number, rate, **more), {})
    return folder


def test_intervals_are_students_and_unlike_trials_are_not_pooled(tmp_path):
    groups = (RATES, {}), ([200], {"launch": "app"})
    shell, app = cli_json("report", results(tmp_path / "r", *groups))["cells"]
    decode = shell["figures"]["decode_tokens_per_s"]
    assert decode == pytest.approx(
        {"mean": 100, "margin": 2.776 * np.std(RATES, ddof=1) / 5**0.5}, 1e-3
    )
    assert app["figures"]["decode_tokens_per_s"] == {"mean": 200, "margin": None}


def test_a_device_that_slows_with_each_trial_is_flagged(tmp_path):
    [cell] = cli_json("report", results(tmp_path / "r", ([100, 95, 91, 86, 80], {})))["cells"]
    assert "drift" in cell["flags"][0]


def test_the_pareto_front():
    assert pareto_front([(3, 1), (1, 3), (2, 3), (2, 2), (4, 1)]) == [1, 3, 0]


@pytest.mark.parametrize(
    ("rates", "more", "exit_code", "said"),
    [
        ([rate * 0.9 for rate in RATES], {}, 3, "decode changed by -10.0%"),
        ([None] * 3, {}, 3, "no longer runs (hang)"),
        ([rate * 0.99 for rate in RATES], {}, 0, ""),
        ([70, 120, 95, 60, 115], {}, 0, ""),
        ([rate * 1.2 for rate in RATES], {}, 0, ""),
        ([50, 51, 52], {"launch": "app"}, 2, "Nothing can be compared"),
        ([50], {}, 2, "fewer than two trials"),
    ],
)
def test_the_gate(tmp_path, rates, more, exit_code, said):
    old, new = results(tmp_path / "old", (RATES, {})), results(tmp_path / "new", (rates, more))
    assert said in cli_json("report", new, "--baseline", old, exit_code=exit_code).get("error", "")


def test_the_page_in_chromium(tmp_path):
    groups = [
        (RATES, {"model": HOSTILE, "covers": "a battery"}),
        ([50, 51], {"model": "slow", "covers": "a battery", "kl": 0.001}),
        ([70, 71], {"device": "board", "covers": "a module"}),
        ([None], {"device": "gone"}),
    ]
    page = cli_json("report", results(tmp_path / "r", *groups))["report"]
    flags = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path}/profile"]
    flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    dom = run(program("chromium"), *flags, "--dump-dom", f"file://{page}", timeout=120)
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.handle_data = texts.append
    parser.feed(dom)
    assert not {"script", "img", "link", "iframe"} & set(tags)
    assert tags.count("svg") == 1 + 2 + 3  # Bars, two fronts, and each cell over time.
    assert texts.count(HOSTILE) >= 4
    assert {"a battery", "a module", "decode", "hang"} <= set(texts)
    assert not re.search(r'(src|href)="[^#]', dom)
