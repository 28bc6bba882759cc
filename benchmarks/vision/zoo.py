"""Every vision entry of the zoo with random weights: f32 against PyTorch, and int8 against f32.

    python -m benchmarks.vision.zoo

It downloads nothing, and takes about a quarter of an hour.
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np

import edgekit
from edgekit.common.host import cpu_name
from edgekit_zoo.catalog import catalog
from edgekit_zoo.vision.readers import open_graph_source
from edgekit_zoo.vision.source import ReadOptions


def row(name: str, work: Path) -> str:
    exported = open_graph_source(name, ReadOptions(random_weights=True)).export()
    floats = edgekit.convert(name, output=work, quant="f32", random_weights=True)
    [(inputs, theirs)] = exported.cases
    ours = edgekit.load(floats).run(inputs)
    difference = max(np.abs(ours[key] - theirs[key]).max() / np.ptp(theirs[key]) for key in theirs)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        made = edgekit.convert(name, output=work, quant="w8a8", random_weights=True)
    slower = any("slower than float" in str(warning.message) for warning in said)
    speed = f"{made.verification.speedup:.2f}\u00d7{', with a warning' * slower}"
    sizes = f"{floats.size_bytes / 1e6:.1f} | {made.size_bytes / 1e6:.1f}"
    return f"| `{name}` | {difference:.0e} | {sizes} | {speed} |"


def main() -> None:
    warnings.filterwarnings("ignore", ".*has random weights")
    print(f"{cpu_name()}\n\n| Model | `f32` from PyTorch | `f32` MB | `w8a8` MB | `w8a8` speed |")
    print("|---" * 5 + "|")
    for name, entry in catalog().items():
        if entry.task not in ("text", "embedding"):
            with tempfile.TemporaryDirectory() as work:
                print(row(name, Path(work)), flush=True)


if __name__ == "__main__":
    main()
