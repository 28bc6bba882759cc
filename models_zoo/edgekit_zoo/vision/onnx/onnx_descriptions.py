"""What the library that exported an ONNX file says of it, in its metadata or a file beside it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from edgekit.files.schema import changed, validate
from edgekit.files.text import optional_json
from edgekit_zoo.files.literals import parse_literal
from edgekit_zoo.vision.model_configs import DETECTORS, labels_in, names_in_order, scores_in
from edgekit_zoo.vision.preprocessing import PRESETS, PartialPreprocess
from edgekit_zoo.vision.source import ULTRALYTICS, ReadOptions

#: By Ultralytics' name for a task, what it gives that no task here reads.
_UNREAD = {
    "segment": "a mask for each object",
    "pose": "poses",
    "obb": "rotated boxes",
    "semantic": "a mask of a letterboxed picture",
}


@dataclass(frozen=True)
class Description:
    #: The user's preprocessing, over the library's. It is empty for a model of plain tensors.
    preprocess: PartialPreprocess
    #: The fields of a ``GraphSource`` that say what the outputs are.
    outputs: Mapping[str, Any] = field(default_factory=dict)


def description_of(model: ir.Model, path: Path, options: ReadOptions) -> Description:
    plain, inputs = Description(options.preprocess), model.graph.inputs
    if options.takes_arrays or options.open_sizes or len(inputs) > 1:
        return plain
    if {"names", "stride"} <= (keys := model.metadata_props.keys()) or {"names", "imgsz"} <= keys:
        return _by_ultralytics(model.metadata_props, inputs[0], path, options)
    if options.preprocess and inputs[0].name == "pixel_values":
        return replace(plain, outputs=_by_transformers(path))
    return plain


def _by_ultralytics(
    metadata: Mapping[str, str], picture: ir.Value, path: Path, options: ReadOptions
) -> Description:
    names = {"labels": names_in_order(parse_literal(metadata["names"]))}
    task, user = metadata.get("task"), options.preprocess
    if task is None:  # YOLOv5's own exporter names only the classes.
        return Description(user, names)
    if task not in ("detect", "classify"):
        return Description(user, {"unread": _UNREAD.get(task, f"the results of its task {task!r}")})
    shape = [size if isinstance(size, int) and size > 0 else None for size in picture.shape or ()]
    if not user and (len(shape) != 4 or shape[0] not in (1, None)):
        return Description(user)  # The graph takes a batch of several pictures, as arrays.
    size = shape[2:] if all(shape[2:]) and shape[1:2] in ([1], [3]) else None
    stated = {"size": size or parse_literal(metadata.get("imgsz", "")), **PRESETS["unit"]}
    own = validate(PartialPreprocess, stated, f"The metadata of {path.name}")
    if task == "detect":
        outputs = {"gives": "classes", "boxes": ULTRALYTICS}
        return Description(user.over(changed(own, filter="linear")), names | outputs)
    is_square = not own.size or own.size[0] == own.size[1]
    cropped = changed(own, fit="cover" if is_square else "stretch")
    return Description(user.over(cropped), names | {"gives": "classes", "scores": "given"})


def _by_transformers(path: Path) -> dict[str, Any]:
    """An export has its ``config.json`` beside it, or on the Hub beside its folder ``onnx``."""
    config = optional_json(path.parent / "config.json")
    if not config and path.parent.name == "onnx":
        config = optional_json(path.parent.parent / "config.json")
    heads = str(config.get("architectures"))
    if "ForObjectDetection" in heads:
        return {"labels": labels_in(config), "boxes": DETECTORS.get(str(config.get("model_type")))}
    if "ForImageClassification" in heads:
        return {"labels": labels_in(config), "scores": scores_in(config)}
    return {"labels": labels_in(config)} if "ForSemanticSegmentation" in heads else {}
