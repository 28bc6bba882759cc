"""Completing trials that were stored before records said whether a model may be chosen."""

from contextlib import suppress
from pathlib import Path

from edgekit.bundle.manifest import MANIFEST_NAME, Manifest
from edgekit.errors import InputError
from edgekit.files.schema import validate
from edgekit.files.text import read_json_object, sha256_of
from edgekit.runner.protocol import Job
from edgekit_agents.measuring.measurement import Subject, manifest_subject


def timed_bundle(results: Path, trial: Path, sha256: str) -> Subject | None:
    """Describes the very bundle that a trial timed, if this host still has it.

    The bundle is where the trial's job names it, or among the campaign's own conversions.
    """
    places, digests = sorted(results.glob("bundles/*")), {sha256}
    with suppress(InputError):
        job = validate(Job, read_json_object(trial / "job.json"), "The job")
        places.insert(0, Path(job.bundle))
        digests.add(job.manifest_sha256 or sha256)
    for path in (place / MANIFEST_NAME for place in places):
        with suppress(InputError, OSError):
            if path.is_file() and sha256_of(path) in digests:
                return manifest_subject(
                    validate(Manifest, read_json_object(path), str(path)), sha256
                )
    return None
