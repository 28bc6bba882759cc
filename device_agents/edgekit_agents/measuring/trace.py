"""Timelines in the Trace Event format, which Perfetto opens."""

import json
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from edgekit.files.writing import FileKind, write_text
from edgekit.runner.protocol import Inferences, Trial

TRACE = FileKind(
    "a trace", (".json",), rb'^\{"traceEvents": \[\{"name": "thread_name", .*?"phases"'
)


def write_trace(path: Path, trial: Trial | Inferences, lanes: Mapping[str, str]) -> None:
    """Writes one run as a trace. ``lanes`` gives the processor that each lane ran on."""
    rows = {lane: number for number, lane in enumerate(["phases", *lanes], 1)}

    def span(name: str, row: str, start_s: float, end_s: float, **args: Any) -> dict[str, Any]:
        times = {"ts": 1e6 * (start_s - trial.start_s), "dur": 1e6 * (end_s - start_s)}
        return {"name": name, "ph": "X", "pid": 1, "tid": rows[row], **times, "args": args}

    titles = {lane: f"{lane} lane, on the {processor}" for lane, processor in lanes.items()}
    titles["phases"] = "phases"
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
    write_text(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}), TRACE)
