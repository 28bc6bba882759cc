"""``python -m edgekit._runner JOB.json``"""

import sys
from pathlib import Path

from edgekit._errors import EdgekitError
from edgekit._files import read_json_object
from edgekit._runner.jobs import run_job
from edgekit._runner.protocol import Failed, Job
from edgekit._schema import validate


def main(job_file: str) -> int:
    try:
        for event in run_job(validate(Job, read_json_object(Path(job_file)), job_file)):
            print(event.model_dump_json(), flush=True)
    except EdgekitError as error:
        print(Failed(message=str(error), exit_code=error.exit_code).model_dump_json(), flush=True)
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
