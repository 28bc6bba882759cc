"""Core ML, which runs only on Apple's systems."""

import platform
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.bundle.manifest import Part
from edgekit.common.arrays import Array
from edgekit.common.plugins import need
from edgekit.engines.chatter import without_chatter
from edgekit.engines.engine import FailingAs, MissingProcessor, StandIn
from edgekit.errors import BundleError, EdgekitError
from edgekit.files.text import read_json_object

_OLDEST_MACOS = 15  # For states, and for weights in blocks.
_CHATTER = (
    rb"Disabling .* conversion API|not been tested with coremltools|register_constant\(\) on Enum"
    rb"|^Failed to load _ML.*No module named"
)

Predict = Callable[[dict[str, Array]], Mapping[str, Any]]


def library() -> Any:
    with without_chatter(_CHATTER):
        return need("coremltools", "coreml")


class CoreMlEngine:
    processor = "auto"

    def __init__(self, folder: Path, part: Part, *, threads: int) -> None:
        self._part, package = part, (folder / part.files[0]).parent
        for item in read_json_object(folder / part.files[0])["itemInfoEntries"].values():
            if not (package / "Data" / item["path"]).resolve().is_relative_to(package.resolve()):
                raise BundleError(f"{package} names {item['path']!r}, which is outside it.")
        self._predict = self._open(package)

    @staticmethod
    def missing_processor(part: Part) -> MissingProcessor | None:
        if int(platform.mac_ver()[0].partition(".")[0] or 0) >= _OLDEST_MACOS:
            return None
        evaluator = StandIn("coreml-simulator", "simulated", "an evaluator of the saved program")
        return MissingProcessor(f"macOS {_OLDEST_MACOS} or later, or an app on iOS 18", evaluator)

    def _open(self, package: Path) -> Predict:
        model = library().models.MLModel(str(package))
        state = model.make_state() if self._part.is_stateful else None
        return lambda inputs: model.predict(inputs, state=state)

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        if self._part.is_stateful:
            # A program can take a length only from a shape.
            ids, rows = inputs["token_ids"], inputs["logit_rows"]
            slots = np.arange(inputs["first_slot"][0] + len(ids), dtype=np.int32)
            given = {"token_ids": ids, "slots": slots, "logit_rows": rows}
        else:
            given = {f"input_{port.index}": inputs[port.name] for port in self._part.inputs}
        with FailingAs(EdgekitError, "Core ML failed"):
            made = self._predict(given)
        return {p.name: np.asarray(made[f"output_{p.index}"], p.dtype) for p in self._part.outputs}
