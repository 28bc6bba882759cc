"""What an ONNX file says about itself, such as an OCR model's alphabet."""

import json
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import onnx_ir as ir

from edgekit.errors import InputError

#: The metadata goes into the manifest, which may have 16 MiB.
MAX_METADATA_BYTES = 4 << 20

#: The folders of an absolute path, up to its last step.
_FOLDERS = re.compile(
    r"""(?<![^\s'"=(\[,])
    (?: (?:/[\w.@+-]+)+/ | [A-Za-z]:[\\/]+(?:[\w.@+-][\w .@+-]*[\\/]+)+ )
    (?=[\w.])""",
    re.VERBOSE,
)
#: Where users keep their files, also on a machine other than this one.
_USUAL_ROOTS = {"Users", "Volumes", "content", "data", "home", "kaggle", "mnt", "root", "workspace"}


def kept_metadata(stated: Mapping[str, str], path: Path) -> dict[str, str]:
    """Returns a file's ``metadata_props``, with each local path cut to its last step.

    Exporters note where their data lay, and that often spells a user's name.
    """
    if len(json.dumps(dict(stated))) > MAX_METADATA_BYTES:
        raise InputError(f"{path} has more than {MAX_METADATA_BYTES >> 20} MiB of metadata_props.")
    return {key: _FOLDERS.sub(_unless_local, value) for key, value in stated.items()}


def drop_notes(model: ir.Model) -> None:
    """Removes graphs' names and the notes on tensors, where exporters may put paths."""
    for graph in model.graphs():
        graph.name = "graph"
        made = (value for node in graph for value in node.outputs)
        for value in (*graph.inputs, *graph.initializers.values(), *made):
            value.metadata_props.clear()
            value.doc_string = None


def _unless_local(found: re.Match[str]) -> str:
    """A label can look like a path too, as Open Images' ``/m/01g317`` does."""
    folders = found[0]
    if not folders.startswith("/"):
        return ""
    return "" if folders.split("/")[1] in _local_roots() else folders


@cache
def _local_roots() -> set[str]:
    return _USUAL_ROOTS | {folder.name for folder in Path("/").iterdir()}
