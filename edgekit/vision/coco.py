"""Right answers for a detector, in COCO's format, and its mean average precision."""

import contextlib
import io
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel, FiniteFloat

from edgekit.bundle.vision import Classes
from edgekit.common.plugins import need
from edgekit.errors import InputError
from edgekit.files.folders import files_under
from edgekit.files.schema import changed, validate
from edgekit.files.text import parse_json_object, read_text
from edgekit.vision.boxes import Found
from edgekit.vision.datasets import pictures_under, plain_name

MAX_BYTES = 512 << 20


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    #: Left, top, width and height.
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool = False


class _Category(BaseModel):
    id: int
    name: str


class _File(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


@dataclass(frozen=True)
class Truth:
    """The objects in one picture."""

    #: The width and height that the boxes were drawn at, if the file says.
    size: tuple[int, int] | None
    #: Each has the model's class as its ``category_id``.
    objects: list[_Annotation]


def annotated(path: Path, classes: Classes) -> dict[Path, Truth | None]:
    """Returns each picture's objects, which are ``None`` for all if a folder has no JSON file."""
    files = [path] if path.is_file() else files_under(path)
    if not (tables := [file for file in files if file.suffix.lower() == ".json"]):
        return dict.fromkeys(pictures_under(path))
    if len(tables) > 1:
        raise InputError(
            f"{path} has {len(tables)} JSON files. Give the one with the boxes as --data."
        )
    [table] = tables
    truths = parse_coco(read_text(table, MAX_BYTES), str(table), classes)
    # COCO keeps its annotations in a folder beside those of the pictures.
    root = table.parent.parent if table.parent.name.lower() == "annotations" else table.parent
    by_name: dict[str, list[Path]] = defaultdict(list)
    for file in files_under(root):
        by_name[file.name.casefold()].append(file)

    def find(name: str) -> Path:
        given = PurePosixPath(name.replace("\\", "/"))
        matches = by_name[given.name.casefold()]
        if len(matches) > 1:
            matches = [file for file in matches if file.parts[-len(given.parts) :] == given.parts]
        if len(matches) != 1:
            raise InputError(f"{table} lists {name}, and {root} has {len(matches)} such files.")
        return matches[0]

    return {find(name): truth for name, truth in truths.items()}


def parse_coco(text: str, name: str, classes: Classes) -> dict[str, Truth]:
    """Returns the objects by each picture's file name."""
    content = validate(_File, parse_json_object(text, name), name)
    truths = {
        str(image.id): Truth(
            (image.width, image.height) if image.width and image.height else None, []
        )
        for image in content.images
    }
    names = [image.file_name for image in content.images]
    if not 0 < len(set(names)) == len(truths) == len(names):
        raise InputError(f"{name} must list at least one picture, and each only once.")
    index_of = _class_indices(content, classes, name)
    for annotation in content.annotations:
        if (truth := truths.get(str(annotation.image_id))) is None:
            raise InputError(f"{name} has a box in picture {annotation.image_id}, which it lacks.")
        index = index_of[annotation.category_id]
        truth.objects.append(changed(annotation, category_id=index))
    return dict(zip(names, truths.values(), strict=True))


def _class_indices(content: _File, classes: Classes, name: str) -> dict[int, int]:
    """Categories go by their names.

    Without labels they go in order if there is one for each class, and otherwise by their numbers.
    """
    names, found = {category.id: category.name for category in content.categories}, {}
    labels = [plain_name(label) for label in classes.labels or ()]
    for number in sorted({annotation.category_id for annotation in content.annotations}):
        if number not in names:
            raise InputError(f"{name} has a box of category {number}, which it does not list.")
        if not labels:
            found[number] = sorted(names).index(number) if len(names) == classes.count else number
        elif labels.count(label := plain_name(names[number])) == 1:
            found[number] = labels.index(label)
        else:
            raise InputError(f"{name}: the model has no one class named {names[number]!r}.")
    return found


def mean_average_precision(truths: list[Truth], found: list[Found]) -> dict[str, float]:
    """Returns COCO's mAP over IoUs from 0.5 to 0.95, and that at 0.5, if there are objects."""
    objects = [
        {**each.model_dump(mode="json"), "image_id": number}
        for number, truth in enumerate(truths)
        for each in truth.objects
    ]
    guesses = [
        {"image_id": number, "category_id": index, "score": score, "bbox": [x, y, x2 - x, y2 - y]}
        for number, boxes in enumerate(found)
        for (x, y, x2, y2), score, index in zip(
            *(values.tolist() for values in vars(boxes).values()), strict=True
        )
    ]
    if all(each["iscrowd"] for each in objects):
        return {}
    categories = [{"id": index} for index in {each["category_id"] for each in objects}]

    def indexed(boxes: list[dict[str, Any]]) -> Any:
        coco = need("pycocotools.coco", "vision").COCO()
        annotations = [
            {**box, "id": number, "area": box["bbox"][2] * box["bbox"][3]}
            for number, box in enumerate(boxes, 1)
        ]
        images = [{"id": number} for number in range(len(truths))]
        coco.dataset = {"images": images, "categories": categories, "annotations": annotations}
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        kind = need("pycocotools.cocoeval", "vision").COCOeval
        evaluation = kind(indexed(objects), indexed(guesses), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return {"map": float(evaluation.stats[0]), "map_50": float(evaluation.stats[1])}
