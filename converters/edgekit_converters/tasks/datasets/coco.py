"""Right answers for a detector, in COCO's format, and its mean average precision."""

import contextlib
import io
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from pydantic import BaseModel, FiniteFloat

from edgekit.bundle.vision import Classes
from edgekit.common.arrays import Array
from edgekit.common.plugins import need
from edgekit.errors import InputError
from edgekit.files.schema import changed, validate
from edgekit.files.text import parse_json_object, read_text
from edgekit.vision.boxes import Found
from edgekit.vision.pictures import open_picture
from edgekit_converters.tasks.datasets.class_folders import folded, pictures_under, plain_name
from edgekit_converters.tasks.datasets.coco_mistakes import (
    Drawn,
    refuse_by_findings,
    refuse_by_places,
)
from edgekit_zoo.files.folders import files_under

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

    #: The width and height that the boxes were drawn at. ``annotated`` always fills it in.
    size: tuple[int, int] | None
    #: Each has the model's class as its ``category_id``.
    objects: list[_Annotation]
    #: Whether those classes were found by name, and not by order or number.
    is_by_name: bool

    @property
    def drawn(self) -> Drawn:
        assert self.size
        boxes: Array = np.array([each.bbox for each in self.objects]).reshape(-1, 4)
        return Drawn(boxes, np.array([each.category_id for each in self.objects]), self.size)


def annotated(
    path: Path, classes: Classes, background: int | None = None
) -> dict[Path, Truth | None]:
    """Returns each picture's objects, which are ``None`` for all if a folder has no JSON file."""
    files = [path] if path.is_file() else files_under(path)
    if not (tables := [file for file in files if file.suffix.lower() == ".json"]):
        return dict.fromkeys(pictures_under(path))
    if len(tables) > 1:
        raise InputError(
            f"{path} has {len(tables)} JSON files. Give the one with the boxes as --data."
        )
    [table] = tables
    truths = parse_coco(read_text(table, MAX_BYTES), str(table), classes, background)
    # COCO keeps its annotations in a folder beside those of the pictures.
    root = table.parent.parent if table.parent.name.lower() == "annotations" else table.parent
    by_name: dict[str, list[Path]] = defaultdict(list)
    for file in files_under(root):
        by_name[folded(file.name)].append(file)

    located: dict[Path, Truth] = {}
    for name, truth in truths.items():
        given = PurePosixPath(name.replace("\\", "/"))
        file = _listed_file(given, by_name[folded(given.name)], root, table)
        if file in located:
            raise InputError(f"{table} lists {file} twice, the second time as {name}.")
        located[file] = truth if truth.size else replace(truth, size=open_picture(file).size)
    refuse_by_places([truth.drawn for truth in located.values()], str(table))
    return {**located}


def _listed_file(given: PurePosixPath, namesakes: list[Path], root: Path, table: Path) -> Path:
    """Returns the file that a listed path means.

    Either path may lack the other's first folders, but no folder may differ.
    """
    listed = [folded(part) for part in given.parts if part != ".."]

    def fits(file: Path) -> bool:
        own = map(folded, reversed(file.relative_to(root).parts))
        return all(a == b for a, b in zip(own, reversed(listed), strict=False))

    matches = list(filter(fits, namesakes))
    if root / given in matches:
        return root / given
    if len(matches) == 1:
        return matches[0]
    if namesakes and not matches:
        raise InputError(
            f"{table} lists {given}, which {root} lacks. "
            f"{namesakes[0].relative_to(root)} is in another folder, and may be another picture."
        )
    raise InputError(f"{table} lists {given}, and {root} has {len(matches)} such files.")


def parse_coco(
    text: str, name: str, classes: Classes, background: int | None = None
) -> dict[str, Truth]:
    """Returns the objects by each picture's file name."""
    content = validate(_File, parse_json_object(text, name), name)
    truths = {
        str(image.id): Truth(
            (image.width, image.height) if image.width and image.height else None,
            [],
            is_by_name=bool(classes.labels),
        )
        for image in content.images
    }
    names = [image.file_name for image in content.images]
    if not 0 < len(set(names)) == len(truths) == len(names):
        raise InputError(f"{name} must list at least one picture, and each only once.")
    index_of = _class_indices(content, classes, background, name)
    for annotation in content.annotations:
        if (truth := truths.get(str(annotation.image_id))) is None:
            raise InputError(f"{name} has a box in picture {annotation.image_id}, which it lacks.")
        index = index_of[annotation.category_id]
        truth.objects.append(changed(annotation, category_id=index))
    return dict(zip(names, truths.values(), strict=True))


def _class_indices(
    content: _File, classes: Classes, background: int | None, name: str
) -> dict[int, int]:
    """Returns the model's class for each category. They go by their names, if it has labels."""
    names = {category.id: category.name for category in content.categories}
    if len(set(names.items())) < len({(each.id, each.name) for each in content.categories}):
        raise InputError(f"{name} gives the same number to two categories.")
    used = {annotation.category_id for annotation in content.annotations}
    if unlisted := used - names.keys():
        raise InputError(f"{name} has a box of category {min(unlisted)}, which it does not list.")
    if not classes.labels:
        own = [index for index in range(classes.count) if index != background]
        return _without_labels(sorted(names), used, own, name) if used else {}
    labels, found = [plain_name(label) for label in classes.labels], {}
    for number in sorted(used):
        if labels.count(label := plain_name(names[number])) != 1:
            raise InputError(f"{name}: the model has no one class named {names[number]!r}.")
        found[number] = labels.index(label)
    return found


def _without_labels(listed: list[int], used: set[int], own: list[int], name: str) -> dict[int, int]:
    """Categories go in order if there is one for each of the model's ``own`` classes.

    Otherwise they go by their numbers, if those are seen to start or end where the model's do.
    """
    # Labelling tools put the project's name or "background" first, and draw no box of it.
    for categories in ([number for number in listed if number or number in used], listed):
        if len(categories) == len(own):
            return dict(zip(categories, own, strict=True))
    starts_alike = (0 in used) == (0 in own)
    if starts_alike or [listed[-1]] == own[-1:]:
        return {number: number for number in used}
    raise InputError(
        f"{name} has {len(listed)} categories, numbered {listed[0]} to {listed[-1]}, and the "
        f"model has {len(own)} classes without names, so it is not known which is which. "
        "Convert it again with --labels."
    )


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
    refuse_by_findings([truth.drawn for truth in truths], found, truths[0].is_by_name)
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
