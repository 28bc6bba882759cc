"""Trying a loose file in a process of its own, as a damaged one can crash or hang its runtime."""

import faulthandler
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from edgekit.errors import EdgekitError, InputError
from edgekit.loose.files import LooseFile
from edgekit.loose.inputs import UnfitInputs
from edgekit.loose.options import LooseOptions
from edgekit.runner.protocol import Failed, Finished, Job, Loaded, parse_events

_LEAST_SECONDS = 60
#: A slow memory card reads this fast.
_BYTES_PER_S = 10e6
#: What Python's watchdog prints before it ends a process.
_WATCHDOG = re.compile(r"^Timeout \(([^)]*)\)!", re.MULTILINE)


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


def _allowed_s(file: LooseFile, options: LooseOptions) -> float:
    return options.probe_seconds or _LEAST_SECONDS + int(file.size_bytes / _BYTES_PER_S)


@contextmanager
def time_limit(file: LooseFile, options: LooseOptions) -> Iterator[None]:
    """Ends the runner's process if the work takes too long, as nothing else stops native code."""
    faulthandler.dump_traceback_later(_allowed_s(file, options), exit=True, file=sys.stdout)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def check_time_limit(name: str, output: str) -> None:
    """Raises if a runner's output shows that ``time_limit`` ended it."""
    if found := _WATCHDOG.search(output):
        raise InputError(
            f"{name} did not load and finish one call within {found[1]}, and was stopped. Its "
            "graph may loop forever. If it is only slow, allow more with `probe_seconds=`."
        )


def probe(file: LooseFile, options: LooseOptions | None = None) -> Probed:
    with tempfile.TemporaryDirectory(prefix="edgekit-") as folder:
        job = Job(bundle=str(file.path), workload="check", loose=options or LooseOptions())
        Path(folder, "job.json").write_text(job.model_dump_json(), encoding="utf-8")
        command = [sys.executable, "-m", "edgekit._runner", "job.json"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    check_time_limit(str(file.path), done.stdout)
    events = list(parse_events(done.stdout))
    for failed in (event for event in events if isinstance(event, Failed)):
        kind = InputError if failed.exit_code == InputError.exit_code else EdgekitError
        raise (UnfitInputs if failed.cause == "unfit-inputs" else kind)(failed.message)
    loaded = next((event for event in events if isinstance(event, Loaded)), None)
    finished = next((event for event in events if isinstance(event, Finished)), None)
    if loaded is None or finished is None:
        last_words = " ".join(done.stderr.strip().rpartition("\n")[2].split())[-200:]
        cause = (
            f"{file.runtime} crashed on {file.path} ({last_words or f'status {done.returncode}'})"
        )
        raise InputError(f"{cause}. {crash_advice(file.runtime)}")
    return Probed(loaded, finished.peak_rss_bytes)
