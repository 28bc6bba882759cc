"""Which reader a source needs."""

import os
from pathlib import Path
from typing import Any

from edgekit.common.plugins import need
from edgekit.errors import InputError
from edgekit_zoo.catalog import catalog
from edgekit_zoo.checkpoints.config import folder_kind
from edgekit_zoo.checkpoints.locate import locate
from edgekit_zoo.vision.libraries import Timm, Torchvision, architecture_named
from edgekit_zoo.vision.source import GraphSource, ReadOptions

#: The tasks that are not graphs.
_FORMS = {"text": "decoder", "embedding": "encoder"}
_BARE_WEIGHTS = (".pth", ".pt", ".ckpt", ".tar")


def form_of(source: Any, arch: str | None) -> str:
    """Returns the form of its task. This may download the source's config, but no weights."""
    if known := form_by_name(source, arch):
        return known
    return _FORMS.get(folder_kind(locate(os.fspath(source), weights=False).folder), "graph")


def form_by_name(source: Any, arch: str | None) -> str | None:
    """Returns the form, or ``None`` if only the source's config can tell."""
    if arch or not isinstance(source, str | os.PathLike):
        return "graph"
    name = os.fspath(source)
    if _from_a_library(name) or name.lower().endswith((".onnx", *_BARE_WEIGHTS)):
        return "graph"
    entry = catalog().get(name.partition("@")[0].lower())
    return _FORMS.get(entry.task) if entry and not Path(name).is_dir() else None


def _from_a_library(name: str) -> bool:
    entry = catalog().get(name.partition("@")[0].lower())
    named = entry.task not in _FORMS if entry else name.startswith(("timm/", "torchvision/"))
    return named and not Path(name, "config.json").exists()


def open_graph_source(source: Any, options: ReadOptions) -> GraphSource:
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    is_onnx = name is not None and name.lower().endswith(".onnx")
    if (is_onnx or name is None) and (options.arch or options.random_weights):
        raise InputError("`arch=` and `random_weights=True` are not for ONNX files or modules.")
    if name and is_onnx:
        from edgekit_zoo.vision.onnx_file import open_onnx

        return open_onnx(Path(name).expanduser(), options)
    if name and options.shapes:
        raise InputError("`shape=` is for ONNX files. For a picture, say `preprocess='size=N'`.")
    if name and name.lower().endswith(_BARE_WEIGHTS) and not options.arch:
        raise InputError(f"{name} holds only weights. Name their architecture with `arch=`.")
    torch = need("torch", "vision")
    from edgekit_zoo.vision import torch_models

    if name is None:
        if not isinstance(source, torch.nn.Module):
            raise InputError(f"A source is a name, a path or a module, not {type(source)}.")
        return torch_models.from_module(source, options)
    if options.arch or _from_a_library(name):
        bare, at, revision = name.partition("@")
        # A repository of timm's may be newer than the installed timm's list of tags.
        on_hub = name.startswith("timm/") and "." in bare and not options.random_weights
        if options.arch or not on_hub:
            architecture = architecture_named(options.arch or bare)
            if options.random_weights:
                return torch_models.with_random_weights(architecture, options)
            if options.arch:
                return torch_models.with_own_weights(architecture, Path(name).expanduser(), options)
            if isinstance(architecture, Torchvision):
                return torch_models.published_by_torchvision(architecture, options)
            name = _hub_id(architecture) + at + revision
    location = locate(name, offline=options.offline, weights=not options.random_weights)
    if folder_kind(location.folder) == "timm":
        return torch_models.in_timm_folder(location, options)
    from edgekit_zoo.vision.transformers_models import open_classifier

    return open_classifier(location, options)


def _hub_id(architecture: Timm) -> str:
    if hub_id := architecture.config.get("hf_hub_id"):
        return str(hub_id)
    raise InputError(f"{architecture.name} has no published weights. Try `random_weights=True`.")
