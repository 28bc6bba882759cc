"""The sampling settings of a ``generation_config.json``."""

from collections.abc import Sequence
from pathlib import Path

from edgekit.bundle.text import SamplingRecord
from edgekit.files.schema import validate
from edgekit_zoo.checkpoints.tokenizer_files import optional_json

#: What transformers samples with where a file says nothing.
_IMPLIED = {"temperature": 1.0, "top_k": 50}


def read_sampling(folders: Sequence[Path]) -> SamplingRecord:
    """The first folder that has the file counts, which is an adapter's before its base's."""
    paths = [folder / "generation_config.json" for folder in folders]
    path = next(filter(Path.is_file, paths), paths[0])
    given = {key: value for key, value in optional_json(path).items() if value is not None}
    if given.get("do_sample"):
        return validate(SamplingRecord, _IMPLIED | given, str(path))
    penalties = {key: value for key, value in given.items() if key.endswith("_penalty")}
    return validate(SamplingRecord, penalties, str(path))
