"""Running the worker, and turning whatever becomes of it into one message."""

import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from edgekit._errors import EdgekitError
from edgekit._progress import report
from edgekit_converters.targets.qnn.worker import Status, Work

WORKER = [sys.executable, "-m", "edgekit_converters.targets.qnn"]

_POLL_S = 0.5
_REFUSED_NODE = re.compile("failed for node `(.+?)` of type `(.+?)`")


def run_contained(work: Work, stage: str) -> None:
    scratch = work.status.parent
    job_file = scratch / "qnn-job.json"
    job_file.write_text(work.model_dump_json(), encoding="utf-8")
    work.status.write_text(Status().model_dump_json(), encoding="utf-8")
    # Outside the work folder, so that it is still there when the error names it.
    with (
        tempfile.NamedTemporaryFile(prefix="edgekit-qnn-", suffix=".log", delete=False) as log,
        subprocess.Popen([*WORKER, str(job_file)], stdout=log, stderr=log, cwd=scratch) as worker,
    ):
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    worker.wait(_POLL_S)
                ended = worker.poll() is not None
                status = Status.model_validate_json(work.status.read_bytes())
                report(stage, status.done, len(work.graphs or work.windows or work.samples))
                if ended:
                    break
        finally:
            worker.kill()
    if code := worker.returncode:
        end = f"crashed with {signal.Signals(-code).name}" if code < 0 else "failed"
        refused = _REFUSED_NODE.search(Path(log.name).read_text(errors="replace"))
        cause = (
            f"The NPU rejected {refused[2]}, in the node {refused[1]}." if refused else status.error
        )
        raise EdgekitError(
            f"Qualcomm's toolchain {end} while {status.doing}. "
            f"{f'{cause} ' if cause else ''}Its log is {log.name}."
        )
    Path(log.name).unlink()
