"""How far a detector's boxes are from the float model's. Their order makes no difference."""

import math

import numpy as np

from edgekit.bundle.vision import Meaning
from edgekit.vision.boxes import Found, boxes_in_input, candidates, overlaps
from edgekit_converters.tasks.scoring.distance import Distance, Figures, Pairs

SAME_PLACE_IOU = 0.75
#: A share of fewer confident boxes would be mostly chance.
FEWEST_CONFIDENT = 10

_BEST_FOR_ERROR = 10


class BoxDistance(Distance):
    """Matches each model's confident boxes with the boxes that the other would show a user.

    A box is confident if its score is at least halfway from the threshold to 1. The relative error
    is that of each picture's best boxes, confident or not, so it tells something on any picture.
    Where neither model offers any box, however unlikely, it is that of the outputs themselves.
    """

    def __init__(self, meaning: Meaning) -> None:
        super().__init__()
        assert meaning.boxes
        self._meaning, self._boxes = meaning, meaning.boxes
        #: For the float model's boxes, and then for ours.
        self._confident, self._matched = [0, 0], [0, 0]
        self._squared_error = self._weight = 0.0
        self._has_float_found = False

    def _measured(self, pairs: Pairs) -> Pairs:
        boxes, used = self._boxes, {column.output for column in self._boxes.columns}
        ours, truths = zip(*pairs.values(), strict=True)
        if not all(np.isfinite(side[n]).all() for side in (ours, truths) for n in used):
            self._squared_error = math.inf
            return {}
        every = [candidates(side, self._meaning, 0) for side in (truths, ours)]
        kept = [boxes_in_input(side, self._meaning, 0) for side in (truths, ours)]
        shown = [found[found.scores >= boxes.min_score] for found in kept]
        self._has_float_found |= bool(len(shown[0]))
        for own, other in ((0, 1), (1, 0)):
            confident = shown[own][shown[own].scores >= (1 + boxes.min_score) / 2]
            self._confident[own] += len(confident)
            self._matched[own] += _matches(confident, shown[other])
            self._add_error(kept[own][:_BEST_FOR_ERROR], every[other])
        read = used if any(map(len, every)) else set()
        return {name: pair for n, (name, pair) in enumerate(pairs.items()) if n not in read}

    def _add_error(self, best: Found, others: Found) -> None:
        """A box is off by the relative change of its score, and by the overlap that it lacks."""
        scores = best.scores[:, None].astype(float)
        lacking = 1 - overlaps(best.corners, others.corners)
        lacking[np.isclose(best.corners[:, None], others.corners).all(axis=-1)] = 0  # No area.
        errors = np.square(others.scores / scores - 1) + np.square(lacking)
        errors[best.indices[:, None] != others.indices] = 1
        weights = np.square(scores[:, 0])
        self._squared_error += float(weights @ errors.min(axis=1, initial=1))
        self._weight += float(weights.sum())

    @property
    def error(self) -> float:
        return max(math.sqrt(self._squared_error / (self._weight or 1)), super().error)

    @property
    def is_vacuous(self) -> bool:
        return not self._has_float_found and super().is_vacuous

    @property
    def scope(self) -> str | None:
        if self._has_float_found:
            return None
        return "the float model found nothing in these pictures, so raw outputs were compared"

    def _own_figures(self) -> Figures:
        found, confirmed = (
            matched / confident if confident >= FEWEST_CONFIDENT else None
            for matched, confident in zip(self._matched, self._confident, strict=True)
        )
        count = self._confident[0]
        return {"boxes_found": found, "boxes_confirmed": confirmed, "confident_boxes": count}


def _matches(wanted: Found, offered: Found) -> int:
    """Counts the wanted boxes that have one of their class at their place. Each serves once."""
    fits = overlaps(wanted.corners, offered.corners) * (wanted.indices[:, None] == offered.indices)
    count = 0
    for row in fits:
        if row.max(initial=0) >= SAME_PLACE_IOU:
            fits[:, row.argmax()] = 0
            count += 1
    return count
