"""The names of a model's classes, from wherever the user says that they are."""

from collections.abc import Sequence
from pathlib import Path

from edgekit.common.plugins import need
from edgekit.files.text import read_text
from edgekit_zoo.vision.label_files import parse_labels

MAX_BYTES = 16 << 20


def read_labels(given: str | Sequence[str]) -> list[str]:
    """A list, a file, a folder of class folders, ``imagenet``, or names with commas between."""
    if not isinstance(given, str):
        return list(given)
    path = Path(given).expanduser()
    if len(given) < 256 and path.is_dir():  # Sorted, as torchvision's ImageFolder numbers them.
        return sorted(p.name for p in path.iterdir() if p.is_dir() and p.name[0] != ".")
    if given.lower() == "imagenet":
        return imagenet_labels(1000) or []
    if "," in given and not (len(given) < 256 and path.exists()):
        return [name.strip() for name in given.split(",")]
    return parse_labels(read_text(path, MAX_BYTES), given)


def imagenet_labels(count: int) -> list[str] | None:
    data = need("timm.data", "vision")
    if subset := data.infer_imagenet_subset({"num_classes": count}):
        return list(data.ImageNetInfo(subset).label_descriptions())
    return None
