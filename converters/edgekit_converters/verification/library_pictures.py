"""Holds edgekit's reading of a vision model to the source's own library, from photo to result.

The rest of the gate prepares pictures and reads outputs with the code that the bundle uses, so it
cannot see a mistake there. This check has two links. Our input must be the library's, up to the
rounding of pixels. From the library's input, our float graph and our decoding must then give the
library's result. Joining them there keeps a model that magnifies rounding from failing by chance.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from edgekit.bundle.verification import LibraryCheck
from edgekit.bundle.vision import Meaning
from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.errors import InputError
from edgekit.vision.boxes import Found, boxes_in_photo
from edgekit.vision.scores import by_class, scores_of
from edgekit_converters.calibration.samples import InputMaker
from edgekit_converters.models.workbench import Run
from edgekit_converters.passes.float_graph import are_close
from edgekit_converters.recipe import Recipe
from edgekit_zoo.checkpoints.source_libraries import installed, loading
from edgekit_zoo.vision.library_answers import Answer, pixel_fault, trial_photos
from edgekit_zoo.vision.source import GraphSource

_BEST_BOXES = 10
#: Boxes whose scores are all but equal may be ranked or suppressed in either order.
_FEWEST_MATCHED = 0.8
#: The first is a share of the photo's longer side.
_SAME_CORNER, _SAME_SCORE = 0.002, 0.002


def check_with_library(
    source: GraphSource, recipe: Recipe, meaning: Meaning, maker: InputMaker, run: Run
) -> LibraryCheck | None:
    """``run`` is the float graph.

    There is no check without a library, nor if the user has stated something in the library's
    place, nor for random weights, which the library does not have.
    """
    is_restated = recipe.preprocess or recipe.scores or recipe.boxes
    if not (source.library and meaning.preprocess) or is_restated or recipe.random_weights:
        return None
    name, pixels, port = source.library.name, meaning.preprocess, maker.ports[0].name
    photos, fault = trial_photos(pixels), None
    with _asking(name):
        answer_for = source.library.load()
    for photo in track(photos, f"Comparing with {name}"):
        with _asking(name):
            theirs = answer_for(photo)
        fault = fault or pixel_fault(photo, pixels, theirs.pixels)
        fault = fault or _result_fault(run({port: theirs.pixels}), theirs, meaning, photo.size)
    return LibraryCheck(library=installed(name) or name, inputs=len(photos), fault=fault)


@contextmanager
def _asking(library: str) -> Iterator[None]:
    """A library's own failure is no entry for a manifest, as its words may hold a local path."""
    try:
        with loading(library, "this model"):
            yield
    except InputError as error:
        raise InputError(
            "edgekit has nothing to check its reading against. To do without, state "
            f"`preprocess=` yourself. {error}"
        ) from error


def _result_fault(
    named: Mapping[str, Array], theirs: Answer, meaning: Meaning, size: tuple[int, int]
) -> str | None:
    outputs = list(named.values())
    if theirs.output is not None and not are_close(outputs[0], theirs.output):
        return "computes other outputs from the same pixels"
    if theirs.scores is not None and meaning.classes:
        scores = np.sort(scores_of(by_class(outputs[0], meaning.classes), meaning.classes))[::-1]
        if not are_close(scores, theirs.scores):
            return f"gives a best score of {theirs.scores[0]:.3g}, and edgekit {scores[0]:.3g}"
    if theirs.boxes is not None and meaning.boxes:
        ours = boxes_in_photo(outputs, meaning, size, 0)
        wanted = theirs.boxes.moved_to(theirs.boxes.corners.clip(0, size * 2))
        if not len(wanted):
            return "gives no box to compare with, however unlikely"
        if min(_share_in(wanted, ours, size), _share_in(ours, wanted, size)) < _FEWEST_MATCHED:
            return "finds other boxes in a photo of {} x {}".format(*size)
    return None


def _share_in(some: Found, others: Found, size: tuple[int, int]) -> float:
    """Returns the share of the best of some boxes that are among the others."""
    best = some[: min(_BEST_BOXES, len(others))]
    are_same = (
        (np.abs(best.corners[:, None] - others.corners).max(axis=2) <= _SAME_CORNER * max(size))
        & (np.abs(best.scores[:, None] - others.scores) <= _SAME_SCORE)
        & (best.indices[:, None] == others.indices)
    )
    return float(are_same.any(axis=1).sum() / max(len(best), 1))
