"""From an exported graph to the plain float graph that the passes work on."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from edgekit.common.arrays import Array
from edgekit.common.progress import report
from edgekit.errors import EdgekitError, InputError
from edgekit_converters.calibration.samples import InputMaker
from edgekit_converters.models import nodes
from edgekit_converters.models.onnx_format import INLINE_BYTES, OPSETS, ports
from edgekit_converters.models.workbench import Run, Workbench
from edgekit_converters.passes.collapse import collapse
from edgekit_converters.passes.normalise import normalise
from edgekit_converters.recipe import Recipe
from edgekit_converters.storage.cache import Cache
from edgekit_zoo.vision.open_sizes import open_sizes_of, open_up, other_sizes
from edgekit_zoo.vision.source import Exported, GraphSource

_EXPORT_TOLERANCE = 1e-3  # Of the output's range.
_SHARED, _SHARED_DATA = "source.onnx", "source.data"


def stored_source(exported: Exported, bench: Workbench) -> ir.Model:
    """Puts an exported graph's weights on the workbench, and checks it against its framework."""
    model = exported.model
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    common.ClearMetadataAndDocStringPass()(model)
    common.NameFixPass()(model)
    _forget_shapes(model)
    stored = ir.load(_save(model, bench.path(".onnx")))
    run = bench.open(stored) if exported.cases else None
    for inputs, expected in exported.cases:
        assert run is not None
        outputs = run(inputs)
        for name, theirs in expected.items():
            if name not in outputs or not are_close(outputs[name], theirs):
                raise EdgekitError(
                    f"The graph that PyTorch exported does not compute the model's {name}. "
                    "Does its forward method depend on chance, or on its input's values or sizes?"
                )
    return stored


def _save(model: ir.Model, path: Path) -> Path:
    ir.save(model, path, external_data=f"{path.stem}.data", size_threshold_bytes=INLINE_BYTES)
    return path


def are_close(ours: Array, theirs: Array) -> bool:
    finite = theirs[np.isfinite(theirs)].astype(float)
    tolerance = _EXPORT_TOLERANCE * float(np.ptp(finite)) if finite.size else 0
    same_shape = ours.shape == theirs.shape
    return same_shape and np.allclose(ours, theirs, _EXPORT_TOLERANCE, tolerance, equal_nan=True)


def shared_source(
    source: GraphSource, recipe: Recipe, bench: Workbench, cache: Cache, *, keeps_open: bool
) -> ir.Model:
    """Does what ``stored_source`` does, through the cache, so that PyTorch exports a model once."""
    origin = source.origin
    if origin.architecture == "onnx":
        return stored_source(source.export(), bench)
    folder = bench.path("")

    def export() -> None:
        _save(stored_source(source.export(), bench), folder / _SHARED)

    shapes = recipe.shape, source.has_open_sizes and keeps_open
    key = "export", origin.sha256, origin.architecture, source.preprocess, shapes
    cache.fill(folder, f"the export of {origin.name}", key, export)
    for name in (_SHARED, _SHARED_DATA):
        # ONNX Runtime refuses a file with hard links.
        shutil.copyfile(folder / name, bench.folder / name)
    return ir.load(bench.folder / _SHARED)


def input_maker(model: ir.Model, source: GraphSource, run: Run) -> InputMaker:
    """Returns a maker of inputs like the source's example, in each size that the graph takes."""
    inputs, sizes = ports(model.graph.inputs, "input"), open_sizes_of(model.graph)
    if source.preprocess or not (source.example or sizes):
        return InputMaker(inputs, source.preprocess)
    shapes = map(nodes.shape_of, model.graph.inputs)
    blank = {port.name: np.zeros(s, port.dtype) for port, s in zip(inputs, shapes, strict=True)}
    examples = [source.example or blank]
    for other in other_sizes(examples[0], sizes):
        with suppress(InputError):
            run(other)
            examples.append(other)
    return InputMaker(inputs, None, examples)


def simplified(
    source: ir.Model,
    example: Mapping[str, Array],
    bench: Workbench,
    *,
    collapses: bool = True,
    fixes_shapes: bool = False,
) -> ir.Model:
    """Returns the same function, with a shape on every tensor.

    With ``fixes_shapes``, a shape that the graph still reads as it runs becomes the example's.
    """

    def loaded(path: Path) -> ir.Model:
        model = ir.load(path)
        for ours, given in zip(model.graph.inputs, source.graph.inputs, strict=True):
            ours.shape = given.shape
        model.metadata_props.clear()
        model.graph.doc_string = model.doc_string = None
        common.RemoveUnusedOpsetsPass()(model)
        common.NameFixPass()(model)
        _measure_shapes(model, example, bench)
        return model

    path = _at_our_opset(source, bench)
    # Some operators are spelled out only at the end of a round, and fold in the next.
    for done in range(2):
        report("Simplifying", done, 2)
        path = bench.folded(path)
    plain = loaded(path)
    if fixes_shapes and any(nodes.kind(node) == "Shape" for node in plain.graph):
        plain = loaded(bench.folded(bench.save(plain)))
    normalise(plain, bench)
    if collapses:
        collapse(plain, bench)
    report("Simplifying", 2, 2)
    return plain


def _forget_shapes(model: ir.Model) -> None:
    """Drops the recorded shapes, which may date from before the inputs' shapes were fixed."""
    for node in model.graph:
        for value in node.outputs:
            if value.is_graph_output() and value.shape is not None:
                value.shape = ir.Shape([None] * len(value.shape))
            else:
                value.shape = None


def _at_our_opset(model: ir.Model, bench: Workbench) -> Path:
    proto = open_up(ir.to_proto(model))
    if (opset := model.opset_imports.get("", OPSETS[""])) < OPSETS[""]:
        proto.ir_version = max(proto.ir_version, 4)  # Before it, weights had to be inputs.
        try:
            proto = onnx.version_converter.convert_version(proto, OPSETS[""])
        except Exception as error:
            raise InputError(
                f"This model cannot be upgraded from opset {opset}: {error}. "
                "Export it again with a newer one."
            ) from error
    return bench.save(proto)


def _measure_shapes(model: ir.Model, example: Mapping[str, Array], bench: Workbench) -> None:
    values = [value for node in model.graph for value in node.outputs if value.name]
    seen = bench.open(model, fused=False, watch=[str(value.name) for value in values])(example)
    for value in values:
        if isinstance(array := seen[str(value.name)], np.ndarray):
            value.dtype, value.shape = ir.DataType.from_numpy(array.dtype), ir.Shape(array.shape)
