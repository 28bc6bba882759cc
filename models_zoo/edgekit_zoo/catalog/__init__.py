"""Short names for known models. Each YAML file in this folder lists those of one task."""

from functools import cache
from pathlib import Path

from pydantic import BaseModel

from edgekit.files.text import read_text
from edgekit_zoo.files.yaml_documents import parse_document


class Entry(BaseModel, frozen=True, extra="forbid"):
    name: str
    task: str
    hub_id: str | None = None
    architecture: str
    million_parameters: float
    license: str
    gated: bool = False
    #: A much smaller entry with the same vocabulary, for ``bundle_draft="auto"``.
    draft: str | None = None


@cache
def catalog() -> dict[str, Entry]:
    return {
        row["name"]: Entry(task=path.stem, **row)
        for path in sorted(Path(__file__).parent.glob("*.yaml"))
        for row in parse_document(read_text(path), path.name).values
    }
