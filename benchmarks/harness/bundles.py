"""The bundles that benchmarks convert once and share."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import edgekit

WORK = "bundles/targets"


def bundle_at(work: Path, model: str, target: str, quant: str, **options: Any) -> Path:
    folder = work / f"{Path(model).name}-{target}-{quant}"
    if not folder.exists():
        with suppress(edgekit.VerificationError):  # The table shows it.
            edgekit.convert(model, output=folder, target=target, quant=quant, keep=True, **options)
    return folder
