"""``python -m edgekit._runner JOB.json``"""

import sys
from pathlib import Path

from edgekit.errors import EdgekitError
from edgekit.files.schema import validate
from edgekit.files.text import read_json_object
from edgekit.loose.inputs import UnfitInputs
from edgekit.runner.jobs import run_job
from edgekit.runner.protocol import Failed, Job
from edgekit.runner.workloads import WrongResults

_CAUSES: dict[type, str] = {WrongResults: "wrong-results", UnfitInputs: "unfit-inputs"}


def main(job_file: str) -> int:
    path = Path(job_file)
    try:
        for event in run_job(validate(Job, read_json_object(path), job_file), path.parent):
            print(event.model_dump_json(), flush=True)
    except EdgekitError as error:
        failed = Failed(
            message=str(error), exit_code=error.exit_code, cause=_CAUSES.get(type(error))
        )
    except MemoryError:
        failed = Failed(message="The runner ran out of memory.", exit_code=1, cause="out-of-memory")
    else:
        return 0
    print(failed.model_dump_json(), flush=True)
    return failed.exit_code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
