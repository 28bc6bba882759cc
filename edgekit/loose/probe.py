"""Trying a loose file in a process of its own, as a damaged one can crash its runtime."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from edgekit.errors import EdgekitError, InputError
from edgekit.loose.files import LooseFile
from edgekit.runner.protocol import Failed, Finished, Job, Loaded, parse_events


@dataclass(frozen=True)
class Probed:
    loaded: Loaded
    #: After loading it and one call.
    peak_rss_bytes: int | None


def crash_advice(runtime: str) -> str:
    return (
        f"The file is damaged, or needs another version of {runtime}. Copy it again, or export it "
        "again."
    )


def probe(file: LooseFile) -> Probed:
    with tempfile.TemporaryDirectory(prefix="edgekit-") as folder:
        job = Job(bundle=str(file.path), workload="check")
        Path(folder, "job.json").write_text(job.model_dump_json(), encoding="utf-8")
        command = [sys.executable, "-m", "edgekit._runner", "job.json"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    events = list(parse_events(done.stdout))
    for failed in (event for event in events if isinstance(event, Failed)):
        raise (InputError if failed.exit_code == InputError.exit_code else EdgekitError)(
            failed.message
        )
    loaded = next((event for event in events if isinstance(event, Loaded)), None)
    finished = next((event for event in events if isinstance(event, Finished)), None)
    if loaded is None or finished is None:
        last_words = " ".join(done.stderr.strip().rpartition("\n")[2].split())[-200:]
        cause = (
            f"{file.runtime} crashed on {file.path} ({last_words or f'status {done.returncode}'})"
        )
        raise InputError(f"{cause}. {crash_advice(file.runtime)}")
    return Probed(loaded, finished.peak_rss_bytes)
