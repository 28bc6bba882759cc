"""A picture model's graph once more, for pictures that are smaller than its tile.

Each layer pads its own input at the picture's edges, and no filling of a tile imitates that. The
second graph has an open height and width, and shares the weights. The first keeps its fixed shape,
which accelerators need.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edgekit.bundle.manifest import Part
from edgekit.bundle.vision import Meaning
from edgekit.engines.engine import open_engine
from edgekit.errors import EdgekitError
from edgekit.files.schema import changed
from edgekit.tasks.image_to_image import SMALL_GRAPH, small_part
from edgekit.vision.preprocess import levels_of, normalized
from edgekit_converters.models import nodes
from edgekit_converters.models.onnx_format import ports
from edgekit_converters.models.workbench import Run
from edgekit_converters.schemes.graph import GraphConversion
from edgekit_converters.tasks.image_to_image import psnr_db
from edgekit_zoo.vision.drawings import drawing
from edgekit_zoo.vision.open_sizes import OpenSize, mark, open_up

#: Quantizing costs less than this. A graph that has the tile's size among its constants costs more.
_LEAST_PSNR_DB = 30


def side_axes(meaning: Meaning) -> tuple[int, int]:
    """Returns the axes of a picture model's height and width."""
    assert meaning.preprocess
    return (2, 3) if meaning.preprocess.layout == "nchw" else (1, 2)


def _opened(model: ir.Model, meaning: Meaning) -> ir.Model:
    axes = dict(zip(side_axes(meaning), (OpenSize("height"), OpenSize("width")), strict=True))
    mark(model.graph.inputs[0], tuple(nodes.shape_of(model.graph.inputs[0])), axes)
    return model


def is_right_when_smaller(run: Run, job: GraphConversion, source: ir.Model) -> bool:
    """Says whether a picture model computes what its source does at half the tile's size."""
    pixels, output = job.meaning.preprocess, job.meaning.picture_output
    assert pixels and output
    (height, width), [port] = pixels.size, ports(source.graph.inputs, "input")
    picture = drawing(0).resize((-(-width // 2), -(-height // 2)))
    given = {port.name: normalized(picture, pixels, port.dtype)}
    try:
        runs = run, job.bench.open(_opened(source.clone(), job.meaning))
        ours, truth = (levels_of(next(iter(each(given).values())), output) for each in runs)
    except EdgekitError:
        return False  # The model takes only the tile's size.
    size = output.scale * picture.height, output.scale * picture.width
    is_right = ours.shape[:2] == truth.shape[:2] == size
    return is_right and psnr_db(float(np.square(ours - truth).mean())) >= _LEAST_PSNR_DB


def with_small_graph(part: Part, folder: Path, job: GraphConversion, source: ir.Model) -> Part:
    """Adds the graph to a part, if it is right for smaller pictures.

    Any part but a picture model's for ONNX Runtime on the CPU is returned as it is.
    """
    if not (job.meaning.picture_output and part.runtime == "onnxruntime"):
        return part
    proto = open_up(ir.to_proto(_opened(ir.load(folder / part.files[0]), job.meaning)))
    (folder / SMALL_GRAPH).write_bytes(proto.SerializeToString())
    both = changed(part, files=[*part.files, SMALL_GRAPH])
    with suppress(EdgekitError):
        if is_right_when_smaller(
            open_engine(folder, small_part(both), threads=1).compute, job, source
        ):
            return both
    (folder / SMALL_GRAPH).unlink()
    return part
