"""What ``run`` prints and writes for embeddings and plain tensors."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.cli.command import print_json, say
from edgekit.cli.terminal import print_table
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.files.writing import check_writable
from edgekit.tasks.embedding import Embedder
from edgekit.tasks.tensors import TensorModel
from edgekit.vision.array_files import ARRAYS, read_arrays, write_arrays

_MOST_PRINTED_VALUES = 4096
#: An array of texts may be padded to so many characters, or to so many times their own.
_PADDED_CHARACTERS, _MOST_PADDING = 1 << 24, 4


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
    vectors = model.embed(texts, prompt_name=prompt_name, truncate=truncate or None)
    if output:
        write_arrays(output, {"vectors": vectors, **_text_arrays(texts)})
    if as_json:
        print_json({"texts": texts, "vectors": vectors.tolist(), "output": output and str(output)})
        return
    shown = partial(np.array2string, threshold=6, precision=4)
    print_table(
        zip((t[:40] for t in texts), map(shown, vectors), strict=True), header=("Text", "Vector")
    )


def _text_arrays(texts: Sequence[str]) -> dict[str, Array]:
    """NumPy pads every text to the longest, so a few long ones among many are kept another way."""
    room = max(_PADDED_CHARACTERS, _MOST_PADDING * sum(map(len, texts)))
    if max(map(len, texts)) <= (width := room // len(texts)):
        return {"texts": np.array(texts)}
    say(f"The array texts has each line's first {width:,} characters, and whole_texts has all.")
    whole = np.frombuffer("\n".join(texts).encode(), np.uint8)
    return {"texts": np.array(texts, f"U{width}"), "whole_texts": whole}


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
