"""What a graph is for, and what a device needs to check it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import onnx_ir as ir
from PIL import Image

from edgekit._arrays import Array
from edgekit._bundle.manifest import Task
from edgekit._bundle.vision import Classes, Expected, Preprocess, Probe
from edgekit._errors import InputError
from edgekit._vision.array_files import write_arrays
from edgekit._vision.self_check import probe_error
from edgekit_converters.graphs import nodes
from edgekit_converters.graphs.placement import MOVERS
from edgekit_converters.graphs.samples import Item
from edgekit_zoo.graphs.source import GraphSource

_PROBE_VALUES = 1024
# Another CPU rounds in another order, and in an integer graph that changes many codes.
_PROBE_ROOM, _LEAST_PROBE_ERROR = 2.5, 1e-3


def task_and_classes(
    graph: ir.Graph, source: GraphSource, labels: list[str] | None
) -> tuple[Task, Classes | None]:
    """By the shape of the first output, if the input is a picture."""
    output, pixels = graph.outputs[0], source.preprocess
    shape = nodes.shape_of(output)
    is_row = len(shape) > 1 and max(shape) == np.prod(shape)
    if (
        pixels is None
        or shape[:1] != (1,)
        or not nodes.is_float(output)
        or not (is_row or len(shape) == 4)
    ):
        if labels:
            raise InputError(
                f"--labels is for classifiers and segmenters, and this model gives {list(shape)}."
                if pixels
                else "--labels needs --preprocess too, to say how the model takes a picture."
            )
        return "tensors", None
    axis = 1 + int(np.argmax(shape[1:])) if is_row else 1 if pixels.layout == "nchw" else 3
    count = shape[axis]
    if labels is not None and len(labels) != count:
        raise InputError(f"--labels has {len(labels)} names, and the model has {count} classes.")
    known = source.labels if len(source.labels or ()) == count else None
    scores = _last_step(output) or source.scores or ("sigmoid" if count == 1 else "softmax")
    classes = Classes(count=count, labels=labels or known, scores=scores, axis=axis)
    return "classification" if is_row else "segmentation", classes


def _last_step(output: ir.Value) -> Literal["given"] | None:
    maker = output.producer()
    if maker and nodes.kind(maker) in {"Identity", "Resize", *MOVERS} and nodes.variables(maker):
        return _last_step(nodes.variables(maker)[0])
    return "given" if nodes.kind(maker) in ("Softmax", "Sigmoid") else None


def uncropped(recipe: Preprocess) -> Preprocess:
    """A mask covers the whole picture, so a segmenter must see all of it."""
    return recipe.model_copy(update={"resize": recipe.size, "fit": "stretch"})


def write_probe(
    folder: Path, item: Item, truths: Mapping[str, Array], outputs: Mapping[str, Array]
) -> Probe:
    """The bound follows from how far the bundle's own ``outputs`` are from the float model's."""
    if isinstance(item, Image.Image):
        item.save(folder / (name := "probe.png"))
    else:
        write_arrays(folder / (name := "probe.npz"), item)
    expected = []
    for truth in truths.values():
        stride = truth.size // _PROBE_VALUES | 1
        values = np.nan_to_num(truth.ravel()[::stride].astype(float))
        expected.append(Expected(stride=stride, values=values.tolist()))
    error = probe_error(expected, outputs.values())
    bound = max(_PROBE_ROOM * error, _LEAST_PROBE_ERROR) if np.isfinite(error) else 1
    return Probe(input=name, expected=expected, max_error=bound)
