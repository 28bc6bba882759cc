"""The sampling settings of a ``generation_config.json``."""

from collections.abc import Sequence
from pathlib import Path

from edgekit.bundle.text import SamplingRecord
from edgekit.errors import warn
from edgekit.files.schema import validate
from edgekit.files.text import read_json_object

#: What transformers samples with where a file says nothing.
_IMPLIED = {"temperature": 1.0, "top_k": 50}
#: Ways to choose tokens that no runtime of edgekit has, with the value that turns each off.
_LACKING = {
    **dict.fromkeys(("num_beams", "typical_p"), 1),
    **dict.fromkeys(("no_repeat_ngram_size", "min_length", "min_new_tokens"), 0),
    **dict.fromkeys(("epsilon_cutoff", "eta_cutoff", "top_h"), 0),
    **dict.fromkeys(("bad_words_ids", "sequence_bias", "stop_strings"), None),
    **dict.fromkeys(("suppress_tokens", "begin_suppress_tokens", "forced_bos_token_id"), None),
}


def generation_file(folders: Sequence[Path]) -> Path:
    """Returns the file that says how to generate: an adapter's, its base's, or the config."""
    paths = (folder / "generation_config.json" for folder in folders)
    return next(filter(Path.is_file, paths), folders[-1] / "config.json")


def read_sampling(folders: Sequence[Path]) -> SamplingRecord:
    path = generation_file(folders)
    given = {key: value for key, value in read_json_object(path).items() if value is not None}
    if lacking := [key for key, off in _LACKING.items() if given.get(key) and given[key] != off]:
        warn(f"{path} sets {', '.join(lacking)}, which a bundle does not apply to its replies.")
    if given.get("do_sample"):
        return validate(SamplingRecord, _IMPLIED | given, str(path))
    penalties = {key: value for key, value in given.items() if key.endswith("_penalty")}
    return validate(SamplingRecord, penalties, str(path))
