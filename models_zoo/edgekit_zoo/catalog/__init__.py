"""Short names for known models. Each YAML file in this folder lists those of one task."""

from functools import cache
from pathlib import Path

import yaml
from pydantic import BaseModel


class Entry(BaseModel, frozen=True, extra="forbid"):
    name: str
    task: str
    hub_id: str | None = None
    architecture: str
    million_parameters: float
    license: str
    gated: bool = False


@cache
def catalog() -> dict[str, Entry]:
    return {
        row["name"]: Entry(task=path.stem, **row)
        for path in sorted(Path(__file__).parent.glob("*.yaml"))
        for row in yaml.safe_load(path.read_text(encoding="utf-8"))
    }
