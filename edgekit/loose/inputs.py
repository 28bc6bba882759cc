"""The inputs of a loose graph: the shapes that its file declares, and values that suit them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from edgekit.bundle.manifest import Port
from edgekit.common.arrays import Array
from edgekit.common.shapes import OpenShape, Shapes, settled_shapes
from edgekit.errors import InputError
from edgekit.files.models import onnx_files
from edgekit.files.models.flat_tables import FlatTable, mapped
from edgekit.loose.files import LooseFile
from edgekit.loose.options import LooseOptions

# Fields of LiteRT's schema.fbs.
_SUBGRAPHS, _TENSORS, _INPUTS, _SHAPE, _NAME, _SHAPE_SIGNATURE = 2, 0, 1, 0, 3, 7

_USUAL_SAMPLE_RATE = 16_000
_RATE = re.compile(r"\b(sr|sampl(e|ing) ?rate)\b")
_LENGTH = re.compile(r"\b(seq)?len(gth)?s?\b")
_OF_THE_PAST = re.compile(r"\b(cached?|past|processed|max|min)\b")


class UnfitInputs(InputError):
    """The file loads, and edgekit cannot make up inputs that its graph takes."""


def declared_shapes(file: LooseFile) -> Mapping[str, OpenShape | None]:
    """Returns the inputs' shapes as a graph's file has them. A ``.pte`` leaves none open."""
    if file.format == "onnx":
        return onnx_files.input_shapes(file.path.read_bytes())
    return _tflite_shapes(file.path) if file.format == "tflite" else {}


def _tflite_shapes(path: Path) -> dict[str, OpenShape]:
    with mapped(path) as data:
        graph = FlatTable.root(data).tables(_SUBGRAPHS)[0]
        tensors = graph.tables(_TENSORS)
        return {
            tensor.text(_NAME): [
                None if size < 0 else size
                for size in tensor.integers(_SHAPE_SIGNATURE) or tensor.integers(_SHAPE)
            ]
            for tensor in (tensors[index] for index in graph.integers(_INPUTS))
        }


def shapes_for(file: LooseFile, options: LooseOptions) -> Shapes:
    """Returns the shapes to open a file with, and asks for those that nothing decides.

    No runtime is needed, so a host asks before it touches a device.
    """
    if file.is_text and (options.shape or options.fill):
        raise InputError(f"{file.path} is a language model, which takes no `shape=` or `fill=`.")
    if file.format == "pte" and options.shape:
        raise InputError(
            f"{file.path} is timed at the shapes that it holds, and takes no `shape=`."
        )
    if file.is_text:
        return {}
    return settled_shapes(declared_shapes(file), options.shape, str(file.path))


def fillings(
    ports: Sequence[Port],
    declared: Mapping[str, OpenShape | None],
    options: LooseOptions,
    otherwise: int,
) -> dict[str, float]:
    """Returns the number that fills each input. Floats that it leaves out are drawn at random.

    A mask, a sample rate or a length decides how much a graph computes, so their names are read.
    ``otherwise`` is for all other integers.
    """
    for name in options.fill.keys() - {port.name for port in ports}:
        raise InputError(
            f"`fill=` names {name}. The inputs are {', '.join(p.name for p in ports)}."
        )
    found: dict[str, float] = {}
    for port in ports:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]+", " ", port.name).lower()
        is_float, is_short = np.dtype(port.dtype).kind == "f", len(port.shape) < 3
        if port.name in options.fill:
            found[port.name] = options.fill[port.name]
        elif "mask" in words:
            found[port.name] = 1
        elif _RATE.search(words) and port.shape in ([], [1]):
            found[port.name] = _USUAL_SAMPLE_RATE
        elif is_float:
            continue
        elif is_short and _LENGTH.search(words) and not _OF_THE_PAST.search(words):
            found[port.name] = _whole_length(port, ports, declared)
        else:
            found[port.name] = otherwise
    return found


def _whole_length(
    length: Port, ports: Sequence[Port], declared: Mapping[str, OpenShape | None]
) -> int:
    """Returns the length of the sequence that an input counts, if only one size can be that."""
    others = [port for port in ports if port is not length]
    pairs = (
        pair for p in others for pair in zip(declared.get(p.name) or (), p.shape, strict=False)
    )
    opened = {size for in_file, size in pairs if not isinstance(in_file, int)}
    sizes = {size for port in others for size in port.shape}
    batch = {1, *length.shape}
    if len(candidates := (opened - batch) or (sizes - batch) or {1}) > 1:
        raise UnfitInputs(
            f"The input {length.name} seems to hold a length, which decides the time, and it could "
            f"be any of {sorted(map(int, candidates))}. Give it: `fill='{length.name}=N'`."
        )
    return int(candidates.pop())


def made_up(ports: Sequence[Port], filled: Mapping[str, float]) -> dict[str, Array]:
    random, inputs = np.random.default_rng(0), {}
    for port in ports:
        shape = tuple(map(int, port.shape))
        if (value := filled.get(port.name)) is None:
            inputs[port.name] = np.asarray(random.random(shape), port.dtype)
            continue
        with np.errstate(invalid="ignore", over="ignore"):
            held = np.asarray(value, float).astype(port.dtype)
        if not (np.isfinite(held) if held.dtype.kind == "f" else held == value):
            raise UnfitInputs(f"{port.name} is {port.dtype}, which cannot hold {value:g}.")
        inputs[port.name] = np.full(shape, held)
    return inputs
