"""This machine as a device. The runner is a fresh process, so its memory is its own."""

import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from edgekit._errors import EdgekitError
from edgekit._runner.protocol import Event, EventLine, Job


class LocalDevice:
    def __init__(self, url: str) -> None:
        """There is only one, so the URL says nothing more."""

    def run(self, job: Job) -> Iterator[Event]:
        with tempfile.TemporaryDirectory(prefix="edgekit-job-") as folder:
            job_file, log_file = Path(folder, "job.json"), Path(folder, "runner.log")
            job_file.write_text(job.model_dump_json(), encoding="utf-8")
            command = [sys.executable, "-m", "edgekit._runner", str(job_file)]
            # `-m` puts the working folder on the import path, so it must not be the user's.
            with (
                log_file.open("wb") as log,
                subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, cwd=folder) as runner,
            ):
                assert runner.stdout is not None
                try:
                    yield from filter(None, map(parse_event, runner.stdout))
                    runner.wait()
                finally:
                    runner.kill()
            if runner.returncode:
                raise EdgekitError(_death(runner.returncode, log_file.read_text(errors="replace")))


def parse_event(line: bytes) -> Event | None:
    """``None`` for other lines: native libraries print to stdout, and runners gain events."""
    try:
        return EventLine.model_validate_json(line).root
    except ValidationError:
        return None


def _death(status: int, log: str) -> str:
    if status < 0:
        name = signal.Signals(-status).name
        hint = " The system may have run out of memory." if name == "SIGKILL" else ""
        return f"The runner was killed by {name}.{hint}"
    last_line = log.strip().rpartition("\n")[2]
    return f"The runner ended with status {status}. {last_line}"
