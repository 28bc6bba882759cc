"""What ``run`` prints and writes for classifiers, segmenters, embeddings and plain tensors."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from edgekit.cli.command import keep_on_failure, print_json, printable
from edgekit.cli.terminal import print_table
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.files.writing import check_writable
from edgekit.tasks.classification import Classifier
from edgekit.tasks.embedding import Embedder
from edgekit.tasks.segmentation import MASK, OVERLAY, Segmenter
from edgekit.tasks.tensors import TensorModel
from edgekit.vision.array_files import ARRAYS, read_arrays, write_arrays

_MOST_PRINTED_VALUES = 4096
_PICTURES = {"mask": MASK, "overlay": OVERLAY}


def print_predictions(
    model: Classifier | Segmenter,
    images: Sequence[Path],
    top_k: int | None,
    folder: Path | None,
    as_json: bool,
) -> None:
    if not images:
        raise InputError("Give a picture with --image.")
    place = folder or Path()
    if isinstance(model, Segmenter):
        _check_places(images, place)
    results: list[dict[str, Any]] = []
    keep_on_failure({"results": results})
    for image in images:
        files = {}
        if isinstance(model, Classifier):
            found = model.predict(image, top_k=5 if top_k is None else top_k)
        else:
            segmentation = model.predict(image)
            files = {kind: str(_file_for(image, kind, place)) for kind in _PICTURES}
            segmentation.save_mask(files["mask"])
            segmentation.save_overlay(files["overlay"])
            found = segmentation.predictions
        results.append({"image": str(image), "predictions": list(map(asdict, found)), **files})
        if not as_json:
            if len(images) > 1:
                click.echo(printable(f"{image}:"))
            shares = [(f"{p.score:6.1%}", f"{p.label} ({p.index})") for p in found]
            print_table([*shares, *((kind.title(), path) for kind, path in files.items())])
    if as_json:
        print_json({**(results[0] if len(results) == 1 else {}), "results": results})


def _file_for(image: Path, kind: str, folder: Path) -> Path:
    return folder / f"{image.stem}.{kind}.png"


def _check_places(images: Sequence[Path], folder: Path) -> None:
    # Some file systems ignore letter case.
    [(stem, count)] = Counter(image.stem.lower() for image in images).most_common(1)
    if count > 1:
        raise InputError(f"The masks of two pictures named {stem} would overwrite each other.")
    if folder.is_file():
        raise InputError(f"{folder} is a file, and -o takes a folder for the masks.")
    folder.mkdir(parents=True, exist_ok=True)
    for image in images:
        for name, kind in _PICTURES.items():
            check_writable(_file_for(image, name, folder), kind)


def print_vectors(
    model: Embedder,
    lines: Sequence[str],
    prompt_name: str | None,
    truncate: bool,
    output: Path | None,
    as_json: bool,
) -> None:
    """Empty lines are passed over, so the texts are given back beside their vectors."""
    if not (texts := [line.strip() for line in lines if line.strip()]):
        raise InputError("Give a text as PROMPT, or pipe in one for each line.")
    if output:
        check_writable(output, ARRAYS)
    vectors = model.embed(texts, prompt_name=prompt_name, truncate=truncate)
    if output:
        write_arrays(output, {"vectors": vectors, "texts": np.array(texts)})
    if as_json:
        print_json({"texts": texts, "vectors": vectors.tolist(), "output": output and str(output)})
        return
    shown = partial(np.array2string, threshold=6, precision=4)
    print_table(
        zip((t[:40] for t in texts), map(shown, vectors), strict=True), header=("Text", "Vector")
    )


def print_arrays(
    model: TensorModel,
    images: Sequence[Path],
    inputs: Sequence[str],
    output: Path | None,
    as_json: bool,
) -> None:
    if len(images) != (0 if inputs else 1):
        raise InputError("Give arrays with --input FILE.npz or NAME=FILE.npy, or one --image.")
    if output:
        check_writable(output, ARRAYS)
    arrays = model.run(model.preprocess(images[0]) if images else _read_inputs(model, inputs))
    if output:
        write_arrays(output, arrays)
    if as_json:
        described = {name: _described(array) for name, array in arrays.items()}
        print_json({"outputs": described, "output": output and str(output)})
        return
    shown = partial(np.array2string, threshold=8)
    rows = ((name, a.dtype, list(a.shape), shown(a.ravel())) for name, a in arrays.items())
    print_table(rows, header=("Output", "Type", "Shape", "Values"))


def _read_inputs(model: TensorModel, inputs: Sequence[str]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for given in inputs:
        name, _, file = given.partition("=")
        if not file or Path(given).exists():
            name, file = next(iter(model.inputs)), given
        content = read_arrays(Path(file))
        named = content if isinstance(content, dict) else {name: content}
        if twice := arrays.keys() & named.keys():
            raise InputError(f"{min(twice)} is given twice. Name each file: NAME=FILE.npy.")
        arrays |= named
    return arrays


def _described(array: Array) -> dict[str, Any]:
    """Describes an array for JSON. JSON has no NaN, so such values are null."""
    values = None
    if array.size <= _MOST_PRINTED_VALUES:
        values = np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()
    return {"dtype": str(array.dtype), "shape": list(array.shape), "values": values}
