"""Which reader a source needs."""

import os
from pathlib import Path
from typing import Any

from edgekit._errors import InputError
from edgekit._extras import need
from edgekit_zoo.catalog import catalog
from edgekit_zoo.graphs.libraries import Timm, Torchvision, architecture_named
from edgekit_zoo.graphs.source import GraphSource, Wishes
from edgekit_zoo.kinds import folder_kind
from edgekit_zoo.locate import locate

_BARE_WEIGHTS = (".pth", ".pt", ".ckpt", ".tar")


def is_graph_source(source: Any, arch: str | None) -> bool:
    """Whether it is not a language model. This may download its config, but no weights."""
    known = is_graph_by_name(source, arch)
    if known is None:
        return folder_kind(locate(os.fspath(source), weights=False).folder) != "text"
    return known


def is_graph_by_name(source: Any, arch: str | None) -> bool | None:
    """``None`` if only its config can tell."""
    if arch or not isinstance(source, str | os.PathLike):
        return True
    name = os.fspath(source)
    if _from_a_library(name) or name.lower().endswith((".onnx", *_BARE_WEIGHTS)):
        return True
    if name.partition("@")[0].lower() in catalog() and not Path(name).is_dir():
        return False
    return None


def _from_a_library(name: str) -> bool:
    entry = catalog().get(name.partition("@")[0].lower())
    named = entry.task != "text" if entry else name.startswith(("timm/", "torchvision/"))
    return named and not Path(name, "config.json").exists()


def open_graph_source(source: Any, wishes: Wishes) -> GraphSource:
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    is_onnx = name is not None and name.lower().endswith(".onnx")
    if (is_onnx or name is None) and (wishes.arch or wishes.random_weights):
        raise InputError("--arch and --random-weights are not for ONNX files or modules.")
    if name and is_onnx:
        from edgekit_zoo.graphs.onnx_file import open_onnx

        return open_onnx(Path(name).expanduser(), wishes)
    if name and wishes.shapes:
        raise InputError("--shape is for ONNX files. For a picture, say --preprocess size=N.")
    if name and name.lower().endswith(_BARE_WEIGHTS) and not wishes.arch:
        raise InputError(f"{name} holds only weights. Name their architecture with --arch.")
    torch = need("torch", "vision")
    from edgekit_zoo.graphs import torch_models

    if name is None:
        if not isinstance(source, torch.nn.Module):
            raise InputError(f"A source is a name, a path or a module, not {type(source)}.")
        return torch_models.from_module(source, wishes)
    if wishes.arch or _from_a_library(name):
        bare, at, revision = name.partition("@")
        # A repository of timm's may be newer than the installed timm's list of tags.
        on_hub = name.startswith("timm/") and "." in bare and not wishes.random_weights
        if wishes.arch or not on_hub:
            architecture = architecture_named(wishes.arch or bare)
            if wishes.random_weights:
                return torch_models.with_random_weights(architecture, wishes)
            if wishes.arch:
                return torch_models.with_own_weights(architecture, Path(name).expanduser(), wishes)
            if isinstance(architecture, Torchvision):
                return torch_models.published_by_torchvision(architecture, wishes)
            name = _hub_id(architecture) + at + revision
    location = locate(name, offline=wishes.offline, weights=not wishes.random_weights)
    if folder_kind(location.folder) == "timm":
        return torch_models.in_timm_folder(location, wishes)
    from edgekit_zoo.graphs.transformers_models import open_classifier

    return open_classifier(location, wishes)


def _hub_id(architecture: Timm) -> str:
    if hub_id := architecture.config.get("hf_hub_id"):
        return str(hub_id)
    raise InputError(f"{architecture.name} has no published weights. Try --random-weights.")
