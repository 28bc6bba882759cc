"""The page in Chromium, and the gate against a baseline. The trials here are made up."""

import re
from datetime import datetime, timedelta
from html.parser import HTMLParser

import numpy as np
import pytest
from scipy import stats

from edgekit.runner.protocol import Loaded
from edgekit_agents.campaigns.store import Record, opened
from edgekit_agents.devices import Facts
from edgekit_agents.measuring.figures.energy import Energy, PhaseEnergy
from edgekit_agents.measuring.figures.intervals import t_quantile
from edgekit_agents.measuring.figures.results import Sample, Timings, summarize
from edgekit_agents.measuring.measurement import Workload
from edgekit_agents.measuring.outcomes import Timeline
from edgekit_agents.reports import charts
from edgekit_agents.reports.cells import pareto_front
from tests.support.tools import cli_json, program, run

HOSTILE = "</text></svg><script>document.title='pwned'</script><img src=x> $\\frac{$"
RATES = [100, 102, 98, 101, 99]


def trial(number, rate, model="m", device="d", launch="shell", covers=None, kl=0.01, size_bytes=1):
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
        size_bytes=size_bytes,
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


def test_a_lead_within_the_noise_keeps_nothing_on_the_front():
    faster_and_worse = [(10.0, 0.05), (10.3, 0.01)]
    assert pareto_front(faster_and_worse, [(0.1, 0)] * 2) == [0, 1]
    assert pareto_front(faster_and_worse, [(0.5, 0)] * 2) == [1]


def test_every_point_has_a_label_of_its_own_and_no_axis_goes_below_zero():
    points = [charts.Point(f"model {n}", "red", 1 + n % 2 / 99, n / 999, 5, 0) for n in range(6)]
    with charts.style():
        svg = charts.pareto("", charts.Axis("Latency, ms"), charts.Axis("KL"), points)
    places = re.findall(r'<text[^>]* x="([\d.]+)" y="([\d.]+)"[^>]*>model \d<', svg)
    assert len(set(places)) == 6 and "\N{MINUS SIGN}" not in svg


def test_the_t_quantiles_are_scipys():
    for freedom in (*range(1, 70), 2.5, 500):
        assert t_quantile(freedom) == round(stats.t.ppf(0.975, freedom), 4)


def answers(folder, *groups, flags=()):
    [decision] = cli_json("report", results(folder, *groups), *flags)["decisions"]
    return {answer["question"]: answer for answer in decision["answers"]}, decision["left_out"]


def test_the_answer_is_the_best_within_the_quality_bar(tmp_path):
    groups = [
        (RATES, {"model": "good", "size_bytes": 5e6, "covers": "a battery"}),
        ([80, 81, 82], {"model": "small", "size_bytes": 4e6, "covers": "a battery"}),
        ([200, 201], {"model": "rough", "kl": 0.3}),
    ]
    found, left_out = answers(tmp_path / "r", *groups)
    winners = {question: answer["winner"] for question, answer in found.items()}
    assert winners == {
        "Fastest to write": "good",
        "Smallest": "small",
        "Least energy of a battery": "good",
    }
    assert left_out == {"rough": "its KL is 0.3"}
    found, _ = answers(tmp_path / "loose", *groups, flags=("--max-kl", 0.5))
    assert found["Fastest to write"]["winner"] == "rough"


def test_runs_that_cannot_tell_say_how_many_more_would(tmp_path):
    def fastest(name, ones, others):
        groups = (ones, {"model": "a"}), (others, {"model": "b"})
        return answers(tmp_path / name, *groups)[0]["Fastest to write"]

    near = fastest("near", [100, 104, 96], [97, 101, 93])
    # A gap of 3 with a deviation of 4 is an effect of 0.75, for which tables give 29 of each.
    assert (near["winner"], near["tied"], 3 + near["more_trials"]) == (None, ["a", "b"], 29)
    assert fastest("same", RATES, RATES)["more_trials"] is None
    assert fastest("once", [100], [50])["more_trials"] == 2


@pytest.mark.parametrize(
    ("rates", "more", "exit_code", "said"),
    [
        ([rate * 0.9 for rate in RATES], {}, 3, "decode changed by -10.0%"),
        ([None] * 3, {}, 3, "no longer runs (hang)"),
        ([rate * 0.99 for rate in RATES], {}, 0, ""),
        ([70, 120, 95, 60, 115], {}, 0, ""),
        ([rate * 1.2 for rate in RATES], {}, 0, ""),
        ([50, 51, 52], {"launch": "app"}, 2, "Nothing can be compared"),
        ([50], {}, 3, "fewer than two trials"),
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
