"""How near a model's vectors are to the float model's, and whether they rank texts alike."""

import re
from pathlib import Path

import numpy as np

from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit_converters.calibration.corpus import read_corpus
from edgekit_converters.tasks.scoring.distance import RelativeError

NEIGHBOURS, _MOST_TEXTS = 10, 160
#: Two neighbours that the float model puts nearer together than this have no order.
_TIE = 1e-5


def texts_of(path: Path, most: int = _MOST_TEXTS) -> list[str]:
    """Returns the lines of some files and their sentences, so that lengths are mixed."""
    lines = [line.strip() for line in read_corpus(path, None).splitlines()]
    sentences = (piece for line in lines for piece in re.split(r"(?<=[.!?]) ", line))
    texts = [text for text in dict.fromkeys([*lines, *sentences]) if len(text) > 1]
    if len(texts) <= NEIGHBOURS:
        raise InputError(
            f"{path} has {len(texts)} lines and sentences. Give more than {NEIGHBOURS}."
        )
    return [texts[n] for n in np.linspace(0, len(texts) - 1, min(len(texts), most), dtype=int)]


def figures_of(ours: Array, truth: Array) -> dict[str, float | None]:
    """Returns the figures under a verification's names. All are ``None`` unless finite."""
    if not np.isfinite(ours).all():
        return dict.fromkeys(("cosine", "neighbour_order", "relative_error"))
    error = RelativeError()
    for pair in zip(ours, truth, strict=True):
        error.add(*pair)
    ours, truth = of_unit_length(ours), of_unit_length(truth)
    return {
        "cosine": min(float((ours * truth).sum(axis=1).mean()), 1.0),
        "neighbour_order": _neighbour_order(ours @ ours.T, truth @ truth.T),
        "relative_error": error.value,
    }


def _neighbour_order(ours: Array, truth: Array) -> float:
    """Both have the cosine of every text to every other."""
    nearest = np.argsort(-truth + 3 * np.eye(len(truth)), axis=1)[:, :NEIGHBOURS]
    first, second = np.triu_indices(NEIGHBOURS, 1)
    our_gaps, true_gaps = (
        picked[:, first] - picked[:, second]
        for picked in (np.take_along_axis(side, nearest, axis=1) for side in (ours, truth))
    )
    return float(((our_gaps > 0) | (true_gaps < _TIE)).mean())


def of_unit_length(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))
