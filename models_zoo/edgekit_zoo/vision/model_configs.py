"""What the ``config.json`` of a vision model of transformers says of its outputs."""

import re
from collections.abc import Mapping
from typing import Any

from edgekit.bundle.vision import Scores

#: By model type, how the outputs are read. DETR's descendants differ in that, so each is named.
DETECTORS = {"detr": "detr", "yolos": "detr", "table-transformer": "detr"}
DETECTORS |= dict.fromkeys(("rt_detr", "rt_detr_v2", "conditional_detr", "d_fine"), "rt-detr")

_SCORES: dict[str, Scores] = {"multi_label_classification": "sigmoid", "regression": "given"}


def labels_in(config: Mapping[str, Any]) -> list[str] | None:
    """Returns the classes' names, unless they are those that transformers makes up."""
    names = names_in_order(config.get("id2label"))
    return None if all(re.fullmatch(r"LABEL_\d+", name) for name in names or ()) else names


def names_in_order(table: Any) -> list[str] | None:
    """Reads a list of names, or a mapping to them from each of the numbers from 0 on."""
    if isinstance(table, dict):
        by_number = {str(number): name for number, name in table.items()}
        table = [by_number.get(str(number)) for number in range(len(by_number))]
    is_whole = isinstance(table, list) and table and None not in table
    return list(map(str, table)) if is_whole else None


def scores_in(config: Mapping[str, Any]) -> Scores:
    """Returns what the pipeline of transformers applies to a classifier's logits."""
    return _SCORES.get(str(config.get("problem_type")), "softmax")
