"""A ``.pt2`` file from ``torch.export.save``. Nothing in it is run as code."""

import io
import json
import re
import zipfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

from edgekit.bundle.source import Source
from edgekit.errors import InputError
from edgekit_zoo.origins.provenance import combined_sha256
from edgekit_zoo.vision.open_sizes import OpenSize, OpenSizes
from edgekit_zoo.vision.pytorch.modules import called_with
from edgekit_zoo.vision.pytorch.pt2_graph import DTYPES, Json, Program, trained_operators
from edgekit_zoo.vision.source import GraphSource, ReadOptions

MAX_BYTES = 16 << 30

_SYMBOL = re.compile(r"Symbol\('(\w+)'[^()]*\)")


def open_pt2(path: Path, options: ReadOptions) -> GraphSource:
    if options.open_sizes or options.shapes:
        raise InputError(f"{path} has the shapes that it was exported with. Export it again.")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path} holds more than {MAX_BYTES >> 30} GiB.")
            root = zipfile.Path(archive, archive.namelist()[0].partition("/")[0] + "/")
            model, inputs, sizes = _read(root, path)
    except InputError:
        raise
    except Exception as error:  # Whatever the damage leads to.
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        raise InputError(
            f"{path} is damaged, or is not what torch.export.save of PyTorch 2.9 or later writes."
        ) from error
    digest = combined_sha256([path])
    origin = Source(kind="file", name=str(path.resolve()), architecture="pt2", sha256=digest)
    return called_with(model, origin, inputs, {}, replace(options, open_sizes=sizes))


def _read(root: zipfile.Path, path: Path) -> tuple[Program, dict[str, torch.Tensor], OpenSizes]:
    program = json.loads((root / "models/model.json").read_bytes())
    module = program["graph_module"]
    if trained := sorted(set(trained_operators(module["graph"]))):
        raise InputError(
            f"{path} was exported in training mode, so its {' and '.join(trained)} would "
            "change its results. Call model.eval() before torch.export.export, and save it again."
        )
    stored = _tensors(root, "weights", path) | _tensors(root, "constants", path)
    specs = (
        spec.get("user_input", {}).get("arg", {}) for spec in module["signature"]["input_specs"]
    )
    names = [spec["as_tensor"]["name"] for spec in specs if "as_tensor" in spec]
    content = io.BytesIO((root / "data/sample_inputs/model.pt").read_bytes())
    examples = filter(torch.is_tensor, tree_leaves(torch.load(content, "cpu", weights_only=True)))
    inputs = {name: _in_float32(x.detach()) for name, x in zip(names, examples, strict=True)}
    shapes = {name: module["graph"]["tensor_values"][name]["sizes"] for name in names}
    return Program(module, stored), inputs, _open_sizes(shapes, program["range_constraints"])


def _in_float32(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor


def _tensors(root: zipfile.Path, kind: str, path: Path) -> dict[str, torch.Tensor]:
    folder, found = root / f"data/{kind}/", {}

    @cache  # Tied weights share a file.
    def flat(file: str, dtype: torch.dtype) -> torch.Tensor:
        content = bytearray((folder / file).read_bytes())
        return torch.frombuffer(content, dtype=dtype) if content else torch.empty(0, dtype=dtype)

    config = json.loads((folder / f"model_{kind}_config.json").read_bytes())["config"]
    for name, entry in config.items():
        if entry["use_pickle"]:
            raise InputError(f"{path} holds {name} as a pickle, and reading that could run code.")
        meta = entry["tensor_meta"]
        sizes, strides = ([size["as_int"] for size in meta[key]] for key in ("sizes", "strides"))
        values = flat(entry["path_name"], DTYPES[meta["dtype"]])
        found[name] = _in_float32(
            values.as_strided(sizes, strides, meta["storage_offset"]["as_int"])
        )
    return found


def _open_sizes(shapes: dict[str, list[Json]], ranges: Json) -> OpenSizes:
    """The file numbers its sizes. Here each is named after the first input and axis that has it."""
    found: OpenSizes = {}
    by_text: dict[str, OpenSize] = {}
    for name, shape in shapes.items():
        for axis, size in enumerate(shape):
            if text := size.get("as_expr", {}).get("expr_str"):
                symbol = _SYMBOL.fullmatch(text)
                bounds = ranges.get(symbol[1], {}) if symbol else {}
                least = bounds.get("min_val") or 1
                # PyTorch assumes that a size is at least 2, without needing it.
                own = OpenSize(f"{name}_{axis}", least if least > 2 else 1, bounds.get("max_val"))
                found.setdefault(name, {})[axis] = by_text.setdefault(text, own)
    return found
