"""A picture model's graph once more, for pictures that are smaller than its tile.

Each layer pads its own input at the picture's edges, and no filling of a tile imitates that. The
second graph has an open height and width, and shares the weights. The first keeps its fixed shape,
which accelerators need.
"""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from edgekit.bundle.manifest import Part
from edgekit.engines.engine import open_engine
from edgekit.errors import EdgekitError
from edgekit.files.schema import changed
from edgekit.tasks.image_to_image import SMALL_GRAPH, small_part
from edgekit.vision.preprocess import levels_of, normalized
from edgekit_converters.models import nodes
from edgekit_converters.schemes.graph import GraphConversion
from edgekit_converters.tasks.image_to_image import psnr_db
from edgekit_zoo.vision.drawings import drawing
from edgekit_zoo.vision.open_sizes import OpenSize, mark, open_up

#: Quantizing costs less than this. A graph that has the tile's size among its constants costs more.
_LEAST_PSNR_DB = 30


def with_small_graph(part: Part, folder: Path, job: GraphConversion, source: ir.Model) -> Part:
    """Adds the graph to a part, if at half the tile's size it still computes what the source does.

    Any part but a picture model's for ONNX Runtime on the CPU is returned as it is.
    """
    pixels, output = job.meaning.preprocess, job.meaning.picture_output
    if not (pixels and output and part.runtime == "onnxruntime"):
        return part
    first_axis, (height, width) = 2 if pixels.layout == "nchw" else 1, pixels.size

    def opened(model: ir.Model) -> ir.Model:
        axes = {first_axis: OpenSize("height"), first_axis + 1: OpenSize("width")}
        mark(model.graph.inputs[0], tuple(nodes.shape_of(model.graph.inputs[0])), axes)
        return model

    proto = open_up(ir.to_proto(opened(ir.load(folder / part.files[0]))))
    (folder / SMALL_GRAPH).write_bytes(proto.SerializeToString())
    both = changed(part, files=[*part.files, SMALL_GRAPH])
    picture, port = drawing(0).resize((-(-width // 2), -(-height // 2))), part.inputs[0]
    given = {port.name: normalized(picture, pixels, port.dtype)}
    try:
        graph = open_engine(folder, small_part(both), threads=1)
        runs = graph.compute, job.bench.open(opened(source.clone()))
        ours, truth = (levels_of(next(iter(run(given).values())), output) for run in runs)
        size = output.scale * picture.height, output.scale * picture.width
        is_right = ours.shape[:2] == truth.shape[:2] == size
        if is_right and psnr_db(float(np.square(ours - truth).mean())) >= _LEAST_PSNR_DB:
            return both
    except EdgekitError:
        pass  # The model takes only the tile's size.
    (folder / SMALL_GRAPH).unlink()
    return part
