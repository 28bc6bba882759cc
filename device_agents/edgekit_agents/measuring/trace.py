"""Timelines in the Trace Event format, which Perfetto opens."""

import json
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from edgekit.files.writing import FileKind, write_text
from edgekit.runner.protocol import Inferences, ProfiledStep, Trial

TRACE = FileKind(
    "a trace", (".json",), rb'^\{"traceEvents": \[\{"name": "thread_name", .*?"phases"'
)


def write_trace(
    path: Path, trial: Trial | Inferences, lanes: Mapping[str, str], profile: Sequence[ProfiledStep]
) -> None:
    """Writes one run as a trace. ``lanes`` gives the processor that each lane ran on.

    Each phase of a profile gets a row, with its steps' medians end to end from the phase's start.
    """
    profiled = list(profile[0].ms) if profile else []
    rows = {lane: number for number, lane in enumerate(["phases", *lanes, *profiled], 1)}

    def span(name: str, row: str, start_s: float, end_s: float, **args: Any) -> dict[str, Any]:
        times = {"ts": 1e6 * (start_s - trial.start_s), "dur": 1e6 * (end_s - start_s)}
        return {"name": name, "ph": "X", "pid": 1, "tid": rows[row], **times, "args": args}

    titles = {lane: f"{lane} lane, on the {processor}" for lane, processor in lanes.items()}
    titles |= {"phases": "phases"} | {phase: f"{phase} by layer, medians" for phase in profiled}
    events: list[dict[str, Any]] = [
        {"name": "thread_name", "ph": "M", "pid": 1, "tid": tid, "args": {"name": titles[row]}}
        for row, tid in rows.items()
    ]
    if isinstance(trial, Inferences):
        times = pairwise([trial.start_s, *trial.ends_s])
        events += [span("inference", "phases", *ends) for ends in times]
    else:
        first_s = trial.first_token_s
        events += [
            span("prefill", "phases", trial.start_s, first_s, tokens=trial.prompt_tokens),
            span("decode", "phases", first_s, trial.end_s, tokens=trial.new_tokens - 1),
            *(span(s.step, s.lane, s.start_s, s.end_s, chunk=s.chunk) for s in trial.timeline),
        ]
    for phase in profiled:
        is_decode = isinstance(trial, Trial) and phase == "decode"
        at_s = first_s if is_decode else trial.start_s
        for step in profile:
            start_s, at_s = at_s, at_s + step.ms[phase] / 1000
            events.append(span(f"{step.layer}: {step.kind}", phase, start_s, at_s))
    write_text(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}), TRACE)
