"""A user's ``.onnx`` file. Reading it needs no PyTorch."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from edgekit.bundle.source import Source
from edgekit.bundle.vision import Preprocess
from edgekit.common.shapes import MOST_INPUT_VALUES, is_batch
from edgekit.errors import InputError
from edgekit.files.models.onnx_files import external_files
from edgekit.files.schema import changed
from edgekit_zoo.origins.provenance import combined_sha256
from edgekit_zoo.vision.onnx.float_types import in_float32
from edgekit_zoo.vision.onnx.onnx_descriptions import description_of
from edgekit_zoo.vision.onnx.onnx_metadata import drop_notes, kept_metadata
from edgekit_zoo.vision.open_sizes import OpenSizes, for_inputs, mark
from edgekit_zoo.vision.proportions import check_sides_are_open, open_sides
from edgekit_zoo.vision.source import Exported, GraphSource, ReadOptions

_QUANTIZED = re.compile("QuantizeLinear|DequantizeLinear|^QLinear|Integer|NBits|DynamicQuantize")


def open_onnx(path: Path, options: ReadOptions) -> GraphSource:
    model, files = _load(path)
    graph = model.graph
    for node in graph.all_nodes():
        if _QUANTIZED.search(node.op_type):
            raise InputError(f"{path} is already quantized ({node.op_type}). Give the float model.")
    for value in [value for value in graph.inputs if value.is_initializer()]:
        graph.inputs.remove(value)  # Old exporters list the weights as inputs too.
    for value in (*graph.inputs, *graph.outputs):
        if not isinstance(value.type, ir.TensorType) or value.dtype == ir.DataType.STRING:
            raise InputError(f"{path}: {value.name} is not a tensor of numbers.")
    if not graph.inputs or not graph.outputs:
        raise InputError(f"{path} has no inputs or no outputs.")
    in_file = {str(value.name): _known(value) for value in graph.inputs}
    _apply_shapes(graph, options.shapes, path)
    described = description_of(model, path, options)
    options = replace(options, preprocess=described.preprocess)
    if not options.keep_types:
        in_float32(model, doubles_too=bool(options.preprocess))
    preprocess = _picture_input(graph, options, in_file) if options.preprocess else None
    if preprocess:
        options = replace(options, open_sizes=open_sides(preprocess, ""))
    _fix_batches(graph, options.shapes, path)
    sizes = _opened(graph, in_file, options)
    drop_notes(model)
    origin = Source(
        kind="file",
        name=str(path.resolve()),
        architecture="onnx",
        sha256=combined_sha256(files),
        metadata=kept_metadata(model.metadata_props, path),
    )
    return GraphSource(
        origin, lambda: Exported(model), preprocess, has_open_sizes=bool(sizes), **described.outputs
    )


def _opened(
    graph: ir.Graph, in_file: dict[str, list[int | None]], options: ReadOptions
) -> OpenSizes:
    """Marks the sizes that the user declares. The file must have left them open."""
    shapes = {str(value.name): (value.shape or ir.Shape([])).numpy() for value in graph.inputs}
    sizes = for_inputs(options.open_sizes, shapes)
    for value in graph.inputs:
        axes = sizes.get(name := str(value.name), {})
        for axis in (axis for axis in axes if in_file[name] and in_file[name][axis]):
            raise InputError(f"Axis {axis} of {name} is fixed in the file, so it cannot be open.")
        mark(value, shapes[name], axes if options.keeps_open else {})
    return sizes


def _load(path: Path) -> tuple[ir.Model, list[Path]]:
    try:
        names = sorted(external_files(path.read_bytes()))
        model = ir.load(path, "protobuf")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # Protobuf's and onnx-ir's own.
        raise InputError(f"{path} is not an ONNX model, or is cut short.") from error
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{path} names the file {name!r}, which is outside its folder.")
        if not (path.parent / name).is_file():
            raise InputError(f"{path} keeps its weights in {name}, which is not beside it.")
    for graph in model.graphs():
        for value in graph.initializers.values():
            if isinstance(tensor := value.const_value, ir.ExternalTensor):
                if Path(tensor.path).stat().st_size < (tensor.offset or 0) + tensor.nbytes:
                    raise InputError(f"{tensor.path} is cut short. Download or copy it again.")
                # The Hub's cache holds links, which onnx-ir would refuse to follow.
                real = Path(tensor.path).resolve()
                value.const_value = ir.ExternalTensor(
                    real.name,
                    tensor.offset,
                    tensor.length,
                    tensor.dtype,
                    shape=tensor.shape,
                    name=str(tensor.name),
                    base_dir=real.parent,
                )
    return model, [path, *(path.parent / name for name in names)]


def _known(value: ir.Value) -> list[int | None]:
    return [size if isinstance(size, int) and size > 0 else None for size in value.shape or ()]


def _set_shape(value: ir.Value, shape: list[int], why: str) -> None:
    known = _known(value) if value.shape is not None else [None] * len(shape)
    differs = any(size not in (None, given) for size, given in zip(known, shape, strict=False))
    if differs or len(known) != len(shape):
        raise InputError(f"{value.name} has the shape {value.shape}, and {why} makes it {shape}.")
    value.shape = ir.Shape(shape)


def _apply_shapes(graph: ir.Graph, shapes: dict[str, list[int]], path: Path) -> None:
    inputs = {str(value.name): value for value in graph.inputs}
    for name, shape in shapes.items():
        if name not in inputs and (name or len(inputs) > 1):
            raise InputError(f"`shape=` must name an input of {path}: {', '.join(inputs)}.")
        _set_shape(inputs.get(name, graph.inputs[0]), shape, "`shape=`")


def _picture_input(
    graph: ir.Graph, options: ReadOptions, in_file: dict[str, list[int | None]]
) -> Preprocess:
    value, stated = graph.inputs[0], options.preprocess
    known = _known(value) if value.shape is not None else [None] * 4
    if len(graph.inputs) > 1 or len(known) != 4:
        raise InputError("`preprocess=` is for a model whose one input is a batch of pictures.")
    if value.dtype == ir.DataType.UINT8:
        stated = changed(stated, mean=[0], std=[1 / 255])
    recipe = options.for_target(stated.for_input(known).settled())
    check_sides_are_open(recipe, in_file[str(value.name)])
    _set_shape(value, recipe.input_shape, "`preprocess=`")
    return recipe


def _fix_batches(graph: ir.Graph, given: Mapping[str, list[int]], path: Path) -> None:
    """Gives each open batch the size 1. Any other size that is open is asked for, all at once."""
    shapes = {str(value.name): _with_one_batch(value) for value in graph.inputs}
    if unknown := [value for value in graph.inputs if not all(shapes[str(value.name)])]:
        described = ", ".join(f"{value.name} {value.shape}" for value in unknown)
        example = " ".join(
            f"{value.name}={','.join(str(size or 'N') for size in _known(value)) or 'N,N'}"
            for value in graph.inputs
            if value in unknown or value.name in given
        )
        raise InputError(
            f"{path} has inputs with unknown dimensions: {described}. "
            f"Fix them with `shape='{example}'`."
        )
    for value, shape in zip(graph.inputs, shapes.values(), strict=True):
        value.shape = ir.Shape(shape)
        if math.prod(shape) > MOST_INPUT_VALUES:
            raise InputError(f"The input {value.name} has more than {MOST_INPUT_VALUES:,} values.")


def _with_one_batch(value: ir.Value) -> list[int]:
    """Returns an input's shape, in which 0 stands for a size that is still open."""
    if value.shape is None:
        return [0, 0]
    declared = [size if isinstance(size, int) else size.value for size in value.shape]
    return [size or int(is_batch(declared, n)) for n, size in enumerate(_known(value))]
