"""The jobs of vision models, on mutations of their inputs. The seeds are model-written."""

import itertools
import json

from tests.fuzz.fuzzing import fuzz

_GREY = {"channels": "grey", "mean": [0], "std": [1]}
_PIXELS = {"filter": "bicubic", "mean": [0.5] * 3, "std": [0.2] * 3}
_RECIPE = _PIXELS | {"size": [16, 16], "resize": [20, 20], "fit": "cover"}
_CLASSES = {"count": 3, "labels": ["a", "b", "c"], "scores": "softmax", "axis": 1}
_BOXES = {"layout": "x", "place": {"output": 0}, "form": "centre", "min_score": 0.2, "max_iou": 0.5}
_ENLARGING = _PIXELS | {"scale": 2, "margin": 2, "blend": 3}


def _case(task, kind, request, shapes, recipe=(), **records):
    manifest = {"task": task, "parts": [{"runtime": "host"}], "preprocess": _RECIPE | dict(recipe)}
    return [manifest | records, kind, request, shapes]


def _detector(kind, request, shapes, scoring, **boxes):
    records = {"classes": _CLASSES | {"scores": scoring}, "boxes": _BOXES | boxes}
    return _case("detection", kind, request, shapes, {"fit": "letterbox"}, **records)


def _enlarger(request, shape, **pixels):
    output, recipe = _ENLARGING | pixels, {"fit": "tile", **pixels}
    return _case("image-to-image", "predict", request, [shape], recipe, picture_output=output)


_COLUMNS = {"scores": {"output": 0, "start": 5}, "objectness": {"output": 0, "start": 4}}
_CASES = [
    _case("classification", "predict", {"top_k": 2}, [[1, 3]], classes=_CLASSES),
    _case("tensors", "preprocess", {}, [], {"fit": "proportional", "longest": 40, "multiple": 4}),
    _case("tensors", "preprocess", {}, [], {"fit": "stretch", "filter": "linear", **_GREY}),
    _case("tensors", "preprocess", {}, [], {"fit": "tile", "layout": "nhwc", "channels": "bgr"}),
    _case("tensors", "pixels", {}, []),
    _case("segmentation", "predict", {}, [[1, 3, 5, 7]], classes=_CLASSES),
    _case("segmentation", "mask", {"size": [9, 4]}, [[1, 5, 7, 3]], classes=_CLASSES | {"axis": 3}),
    _detector("predict", {"min_score": 0}, [[1, 30, 8]], "sigmoid", **_COLUMNS, every_class=True),
    _detector("predict", {"size": [99, 9]}, [[8, 30]], "softmax", **_COLUMNS, transposed=True),
    _detector("boxes", {}, [[9, 4], [9]], "given", scores={"output": 1}, index={"output": 0}),
    _enlarger({"format": "bgra"}, [1, 3, 32, 32]),
    _enlarger({}, [1, 32, 32, 1], layout="nhwc", **_GREY),
]
#: These are the fields of ``struct choices``.
_FRAMES = [
    (33, 21, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1),
    (40, 9, 7, 1, 2, 0, 0, 0, 0, 0, 1, 2),
    (5, 37, 0, 2, 3, 0, 0, 0, 0, 0, 0, 3),
    (64, 20, 0, 3, 0, 0, 0, 0, 0, 0, 0, 4),
    (65, 19, 4, 4, 1, 1, 0, 0, 0, 0, 1, 5),
    (35, 35, 0, 5, 3, 1, 0, 0, 0, 0, 0, 6),
    (34, 18, 0, 5, 2, 0, 0, 1, 33, 2, 0, 7),
]


def test_any_frame_manifest_and_output_gives_a_result_or_is_refused(tmp_path):
    seeds = (
        bytes(frame) + json.dumps(case, separators=(",", ":")).encode()
        for frame, case in itertools.product(_FRAMES, _CASES)
    )
    fuzz("pictures", seeds, tmp_path, runs=4000)
