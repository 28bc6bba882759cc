"""Text as an app has it: the Rust crate answers the runtime's questions, and no wheel does."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest.mock import patch

from edgekit.binding import library
from edgekit.binding.model import Model, libraries_of, options_for


def load_text_library(path: Path) -> None:
    """Makes this process use a library from ``edgekit library host --text``. Call it first."""
    with patch.object(library, "library_name", return_value=str(path.resolve())):
        library.library()


def text_in_crate(record: Mapping[str, Any], tokenizer: Path) -> Model:
    """Does what ``Model.of_text`` does, with the path of a ``tokenizer.json``."""
    manifest = {"task": "text", "text": {**record, "tokenizer": tokenizer.name}}
    options = options_for(manifest)
    options.host.contents.answers_questions = False
    return Model(tokenizer.parent, manifest, libraries_of(None), options)
