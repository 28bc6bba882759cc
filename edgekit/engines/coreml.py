"""Core ML, which runs only on Apple's systems."""

import platform
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.bundle.manifest import Part
from edgekit.common.arrays import Array
from edgekit.common.chatter import without_chatter
from edgekit.common.plugins import need
from edgekit.engines.engine import FailingAs, MissingProcessor, StandIn
from edgekit.errors import BundleError, EdgekitError
from edgekit.files.text import read_json_object

_OLDEST_MACOS = 15  # For states, and for weights in blocks.
_CHATTER = (
    rb"Disabling .* conversion API|not been tested with coremltools|register_constant\(\) on Enum"
    rb"|^Failed to load _ML.*No module named"
)

#: Each is a member of ``coremltools.ComputeUnit``, in capitals and with underscores.
COMPUTE_UNITS = ("all", "cpu-and-gpu", "cpu-and-ne", "cpu-only")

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
        self._signature = part.settings.get("signature")
        names = ["decode", "prefill"] if self._signature == "fixed-shapes" else [None]
        self._functions = self._open(package, names)

    @staticmethod
    def missing_processor(part: Part) -> MissingProcessor | None:
        if int(platform.mac_ver()[0].partition(".")[0] or 0) >= _OLDEST_MACOS:
            return None
        evaluator = StandIn("coreml-simulator", "simulated", "an evaluator of the saved program")
        return MissingProcessor(f"macOS {_OLDEST_MACOS} or later, or an app on iOS 18", evaluator)

    def _open(self, package: Path, functions: Sequence[str | None]) -> list[Predict]:
        """Opens these functions, which share one state. ``None`` is a package's only one."""
        tools, units = library(), self._part.settings.get("compute_units", "all")
        chosen = tools.ComputeUnit[units.upper().replace("-", "_")]
        load = partial(tools.models.MLModel, str(package), compute_units=chosen)
        models = [load(function_name=name) for name in functions]
        state = models[0].make_state() if self._part.is_stateful else None
        return [partial(model.predict, state=state) for model in models]

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with FailingAs(EdgekitError, "Core ML failed"):
            if self._part.is_stateful:
                ids, first = inputs["token_ids"], int(inputs["first_slot"][0])
                logits = self._logits(ids, first, inputs["logit_rows"])
                return {"logits": np.asarray(logits, np.float32)}
            made = self._functions[0](
                {f"input_{p.index}": inputs[p.name] for p in self._part.inputs}
            )
        return {p.name: np.asarray(made[f"output_{p.index}"], p.dtype) for p in self._part.outputs}

    def _logits(self, ids: Array, first_slot: int, rows: Array) -> Any:
        end, predict = first_slot + len(ids), self._functions[-1 if len(ids) > 1 else 0]
        if self._signature is None:  # A stored bundle that names no runner.
            slots = np.arange(end, dtype=np.int32)
            return predict({"token_ids": ids, "slots": slots, "logit_rows": rows})["output_0"]
        if self._signature == "fixed-shapes":
            padding = 0, int(self._part.settings["chunk"]) - len(ids) if len(ids) > 1 else 0
            positions = np.pad(
                np.arange(first_slot, end, dtype=np.int32), padding, constant_values=-1
            )
            given = {"inputIds": np.pad(ids, padding)[None], "positions": positions}
        else:
            given = {"inputIds": ids[None], "causalMask": np.zeros((1, 1, 1, end), np.float16)}
        return predict(given)["logits"][0, rows]
