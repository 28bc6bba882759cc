"""The bar that a conversion must pass, for each task and quantization."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Bar:
    """Describes how far a converted model may be from its float source. ``None`` sets no limit."""

    max_kl: float | None = None
    #: Of top answers, or of a detector's confident boxes.
    min_agreement: float | None = None
    max_error: float | None = None
    #: In dB.
    min_psnr: float | None = None
    min_cosine: float | None = None

    def tightened(self, share: float) -> "Bar":
        """Returns the bar that allows this share of the squared error."""
        return Bar(
            self.max_kl and self.max_kl * share,
            self.min_agreement and 1 - (1 - self.min_agreement) * share,
            self.max_error and self.max_error * share**0.5,
            self.min_psnr and self.min_psnr - 10 * math.log10(share),
            self.min_cosine and 1 - (1 - self.min_cosine) * share,
        )

    def faults(self, figures: Mapping[str, Any]) -> list[str]:
        """Describes each limit that the figures break. They are named as in a verification."""
        found = []
        for key, name, limit, style, side in (
            ("kl", "KL from float", self.max_kl, ".3g", "above"),
            ("relative_error", "the relative error", self.max_error, ".2%", "above"),
            ("psnr_to_float_db", "the PSNR to float in dB", self.min_psnr, ".1f", "below"),
            ("cosine", "its mean cosine to float", self.min_cosine, ".4f", "below"),
            *((key, name, self.min_agreement, ".1%", "below") for key, name in _SHARES.items()),
        ):
            figure = figures.get(key)
            if limit is None or (figure is None and key in _SHARES):
                continue
            if figure is None:
                return ["its output is not finite"]
            if figure > limit if side == "above" else figure < limit:
                found.append(f"{name} is {figure:{style}}, {side} {limit:{style}}")
        return found


_SHARES = {
    "top1_agreement": "top-1 agreement",
    "boxes_found": "the share of the float model's confident boxes that it finds",
    "boxes_confirmed": "the share of its confident boxes that the float model finds",
}


_CLASSES = {
    "f32": Bar(1e-5, 0.97, 0.001),
    "f16": Bar(0.001, 0.90, 0.05),
    "w8": Bar(0.02, 0.75, 0.20),
    "w4": Bar(0.05, 0.75, 0.30),
    "w8a8": Bar(0.02, 0.85, 0.20),
    "w8a16": Bar(0.01, 0.88, 0.15),
}
#: By task, and then by quantization.
BARS: Mapping[str, Mapping[str, Bar]] = {
    "text": {
        "f32": Bar(1e-4, 0.99),
        "f16": Bar(0.005, 0.95),
        "w8": Bar(0.02, 0.90),
        "w8a8": Bar(0.05, 0.85),
        "w4": Bar(0.10, 0.75),
        "w3": Bar(0.30, 0.65),  # For `weight_bits` below 4.
        "w8a16": Bar(0.03, 0.88),
        "w4a16": Bar(0.10, 0.75),
    },
    "embedding": {
        "f32": Bar(min_agreement=0.99, max_error=0.001),
        "w8": Bar(min_agreement=0.85, max_error=0.14),
    },
    "tensors": {
        "f32": Bar(max_error=0.001),
        "f16": Bar(max_error=0.01),
        "w8": Bar(max_error=0.05),
        "w4": Bar(max_error=0.10),
        "w8a8": Bar(max_error=0.10),
        "w8a16": Bar(max_error=0.05),
    },
    # Features that ignore the picture can have a high cosine, so their error has a limit too.
    "features": {
        "f32": Bar(max_error=0.001, min_cosine=0.9999),
        "f16": Bar(max_error=0.05, min_cosine=0.999),
        "w8": Bar(max_error=0.20, min_cosine=0.99),
        "w4": Bar(max_error=0.30, min_cosine=0.98),
        "w8a8": Bar(max_error=0.20, min_cosine=0.99),
        "w8a16": Bar(max_error=0.15, min_cosine=0.995),
    },
    "classification": _CLASSES,
    "segmentation": _CLASSES,
    "detection": {
        "f32": Bar(None, 0.97, 0.01),
        "f16": Bar(None, 0.95, 0.10),
        "w8": Bar(None, 0.85, 0.35),
        "w4": Bar(None, 0.80, 0.45),
        "w8a8": Bar(None, 0.85, 0.35),
        "w8a16": Bar(None, 0.88, 0.30),
    },
    # 44 dB from float costs a model that is itself at 30 dB less than 0.2 dB.
    "image-to-image": {
        "f32": Bar(max_error=0.001, min_psnr=80),
        "f16": Bar(max_error=0.01, min_psnr=55),
        "w8": Bar(max_error=0.05, min_psnr=44),
        "w4": Bar(max_error=0.10, min_psnr=36),
        "w8a8": Bar(max_error=0.10, min_psnr=44),
        "w8a16": Bar(max_error=0.05, min_psnr=46),
    },
}
