"""BitNet's checkpoints, whose layers' weights are -1, 0 or 1 times one number for each matrix."""

import re
from typing import Literal

import numpy as np

from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit_zoo.blocks import Shape
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.checkpoints.weights import Weights

#: A matrix is stored as codes with a number that divides or multiplies them, or as the floats that
#: training rounds.
Storage = Literal["divided", "multiplied", "unrounded"]

_MATRIX = re.compile(r"model\.layers\..*_proj\.weight")
_CODES_PER_BYTE = 4


def ternary_storage(config: Config) -> Storage | None:
    settings = config.inner("quantization_config")
    if (config.get("model_type"), settings.get("quant_method")) != ("bitnet", "bitnet"):
        return None
    if settings.flag("use_rms_norm"):
        settings.refuse("use_rms_norm")
    if settings.get("modules_to_not_convert") not in (None, ["lm_head"]):
        settings.refuse("modules_to_not_convert")
    kind = settings.get("linear_class", "bitlinear")
    mode = settings.get("quantization_mode", "offline")
    if kind not in ("bitlinear", "autobitlinear"):
        settings.refuse("linear_class")
    if mode not in ("offline", "online"):
        settings.refuse("quantization_mode")
    return "divided" if kind == "bitlinear" else "multiplied" if mode == "offline" else "unrounded"


class TernaryWeights:
    """Gives each ternary matrix as the floats that it stands for."""

    def __init__(self, stored: Weights, storage: Storage, expected: dict[str, Shape]) -> None:
        self._stored, self._storage = stored, storage
        self.shapes: dict[str, Shape] = dict(stored.shapes)
        for name in filter(_MATRIX.fullmatch, expected.keys() & stored.shapes.keys()):
            rows, columns = expected[name]
            if storage == "unrounded":
                continue
            if self.shapes.pop(f"{name}_scale", None) not in ((), (1,)):
                raise InputError(f"The checkpoint lacks the one number {name}_scale.")
            if self.shapes[name] == (rows / _CODES_PER_BYTE, columns):
                self.shapes[name] = rows, columns

    def read(self, name: str, part: tuple[slice, ...] = ()) -> Array:
        if not _MATRIX.fullmatch(name):
            return self._stored.read(name, part)
        values = self._stored.read(name)
        if self._storage == "unrounded":
            scale = max(np.abs(values).mean(), np.float32(1e-5))
            return np.asarray(np.rint(values / scale).clip(-1, 1) * scale)[part]
        if values.shape != self.shapes[name]:  # The lowest two bits have the first quarter's rows.
            packed = values.astype(np.uint8)
            values = (
                np.concatenate([packed >> shift & 3 for shift in range(0, 8, 2)]).astype("f4") - 1
            )
        [scale] = self._stored.read(f"{name}_scale").ravel()
        if not (scale > 0 and np.isin(values, (-1, 0, 1)).all()):
            raise InputError(
                f"{name} is not ternary, as config.json says. The checkpoint is damaged."
            )
        return np.asarray(values / scale if self._storage == "divided" else values * scale)[part]
