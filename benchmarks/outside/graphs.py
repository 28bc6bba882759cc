"""An ONNX file through conversion, against ONNX Runtime on the original file."""

import itertools
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from PIL import Image, ImageDraw

import edgekit
from benchmarks.outside.findings import Finding
from edgekit.bundle.folder import open_bundle
from edgekit.common.arrays import Array
from edgekit.common.shapes import is_batch
from edgekit.engines.onnxruntime import onnxruntime

Sample = dict[str, Array]

#: A file does not say which sizes and integers it takes, so these are tried in turn.
_LENGTHS, _INTEGERS = (64, 48, 224, 576, 1), (16_000, 1, 0)
_SAMPLES = 3
#: Relative errors. Rounded weights get three times their gate's bar, as these are other inputs.
_BOUNDS = {"f32": 1e-3, "w8": 0.15}


def check(path: Path) -> Finding:
    """Converts the file in float and with 8-bit weights, and runs both bundles beside it."""
    quiet = onnxruntime.SessionOptions()
    quiet.log_severity_level = 4
    try:
        original = onnxruntime.InferenceSession(str(path), quiet, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
        return Finding("unchecked", f"ONNX Runtime cannot load it: {error}")
    if not (cases := _cases(path, original)):
        return Finding("unchecked", "ONNX Runtime runs it on none of the made-up inputs.")
    exact, rounded = (_converted(path, quant, cases, original) for quant in _BOUNDS)
    if exact.verdict != "equal":
        return exact
    verdict = "wrong" if rounded.verdict == "wrong" else exact.verdict
    return Finding(verdict, f"{exact.detail} {rounded.detail}")


def _converted(
    path: Path, quant: str, cases: list[tuple[Sample, Sample]], original: Any
) -> Finding:
    shapes = {name: list(array.shape) for name, array in cases[0][0].items()}
    with tempfile.TemporaryDirectory(prefix="edgekit-") as folder:
        try:
            made = edgekit.convert(path, output=folder, quant=quant, shape=shapes, cache=False)
        except edgekit.EdgekitError as error:
            return Finding("refused", f"{quant}: {error}")
        if (
            open_bundle(made.bundle).manifest.source.metadata.keys()
            != original.get_modelmeta().custom_metadata_map.keys()
        ):
            return Finding("wrong", f"{quant}: its metadata is lost.")
        model = edgekit.load(made)
        worst = max(_error(model.run(inputs), truths) for inputs, truths in cases)
    detail = f"{quant}: a relative error of {worst:.1e} on {len(cases)} inputs."
    return Finding("equal" if worst <= _BOUNDS[quant] else "wrong", detail)


def _error(ours: Sample, truths: Sample) -> float:
    """Returns the relative error of all outputs, or infinity if names or shapes differ."""
    if [(n, x.shape) for n, x in ours.items()] != [(n, x.shape) for n, x in truths.items()]:
        return np.inf
    found, truth = (
        np.concatenate([x.ravel().astype(float) for x in side.values()]) for side in (ours, truths)
    )
    error = np.linalg.norm(found - truth) / (np.linalg.norm(truth) or 1)
    return float(np.nan_to_num(error, nan=np.inf))


def _cases(path: Path, original: Any) -> list[tuple[Sample, Sample]]:
    """Returns inputs of the first kind that the original takes, each with its outputs."""
    names = [output.name for output in original.get_outputs()]
    taken = {port.name for port in original.get_inputs()}
    ports = [p for p in onnx.load(path, load_external_data=False).graph.input if p.name in taken]
    for length, integer in itertools.product(_LENGTHS, _INTEGERS):
        with suppress(Exception):
            samples = [dict(_made_up(ports, length, integer, seed)) for seed in range(_SAMPLES)]
            outputs = [original.run(names, sample) for sample in samples]
            if all(np.isfinite(x).all() for row in outputs for x in row):
                truths = (dict(zip(names, row, strict=True)) for row in outputs)
                return list(zip(samples, truths, strict=True))
    return []


def _made_up(
    ports: list[onnx.ValueInfoProto], length: int, integer: int, seed: int
) -> Iterator[tuple[str, Array]]:
    draw = np.random.default_rng(seed)
    for port in ports:
        tensor = port.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        sizes = [d.dim_value if d.dim_value > 0 else d.dim_param or None for d in tensor.shape.dim]
        shape = [
            size if isinstance(size, int) else 1 if _is_one(sizes, axis) else length
            for axis, size in enumerate(sizes)
        ]
        values = draw.normal(size=shape) if dtype.kind == "f" else np.full(shape, integer)
        is_picture = dtype.kind == "f" and len(shape) == 4 and shape[1] == 3
        yield port.name, np.asarray(_lettered(values) if is_picture else values).astype(dtype)


def _lettered(noise: Array) -> Array:
    """Returns noisy pictures of a word. In plain noise, a text detector finds nothing."""
    height, width = noise.shape[2:]
    sheet = Image.new("L", (width, height), "white")
    ImageDraw.Draw(sheet).text((width // 8, height // 3), "Ferry", font_size=max(height // 4, 1))
    return np.asarray(np.asarray(sheet) / 127.5 - 1 + noise / 10)


def _is_one(sizes: list[int | str | None], axis: int) -> bool:
    """A recurrent state has its batch second, as ``[layers, batch, width]``."""
    is_state = len(sizes) == 3 and axis == 1 and sizes[1] is None
    return is_batch(sizes, axis) or is_state
