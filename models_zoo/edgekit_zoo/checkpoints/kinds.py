"""Whose model a folder holds, by its config."""

from pathlib import Path
from typing import Literal

from edgekit.files.text import read_json_object


def folder_kind(folder: Path) -> Literal["timm", "transformers-classifier", "text"]:
    path = folder / "config.json"
    config = read_json_object(path) if path.is_file() else {}
    if "ForImageClassification" in str(config.get("architectures")):
        return "transformers-classifier"
    return "timm" if "architecture" in config and "model_type" not in config else "text"
