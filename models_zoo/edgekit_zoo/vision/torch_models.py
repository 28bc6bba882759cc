"""timm and torchvision models with published, own or random weights, and modules."""

import copy
import hashlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from edgekit.bundle.manifest import Source
from edgekit.bundle.vision import Preprocess
from edgekit.errors import InputError
from edgekit.files.text import digest_of, read_json_object
from edgekit_zoo.checkpoints.locate import Location
from edgekit_zoo.checkpoints.provenance import combined_sha256, source_at
from edgekit_zoo.vision.libraries import Architecture, Timm, Torchvision
from edgekit_zoo.vision.module_calls import bind
from edgekit_zoo.vision.preprocessing import PartialPreprocess
from edgekit_zoo.vision.source import Exported, GraphSource, ReadOptions
from edgekit_zoo.vision.state_dicts import fitted, read_state
from edgekit_zoo.vision.torch_export import example_picture, export, export_for_pictures, randomize

_WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar")


def with_random_weights(architecture: Architecture, options: ReadOptions) -> GraphSource:
    recipe = options.preprocess.over(architecture.preprocess).settled()

    def exported() -> Exported:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            model = architecture.build(None, recipe.size, [])
            randomize(model, recipe)
        return export_for_pictures(model, recipe)

    name = architecture.name
    digest = digest_of(name)
    origin = Source(
        kind="library", name=name, architecture=name, sha256=digest, random_weights=True
    )
    return GraphSource(origin, exported, recipe, gives=architecture.gives)


def _with_weights(
    architecture: Architecture,
    file: Path,
    origin: Source,
    labels: list[str] | None,
    options: ReadOptions,
) -> GraphSource:
    recipe = options.preprocess.over(architecture.preprocess).settled()

    def exported() -> Exported:
        state = read_state(file)
        build = partial(architecture.build, size=recipe.size, keys=list(state))
        return export_for_pictures(fitted(build, state, architecture.name), recipe)

    return GraphSource(origin, exported, recipe, labels, gives=architecture.gives)


def with_own_weights(architecture: Architecture, path: Path, options: ReadOptions) -> GraphSource:
    """Reads a file of weights.

    Nothing says what these weights were trained on, so they get no labels.
    """
    file, name = _weights_in(path), architecture.name
    origin = Source(
        kind="file",
        name=str(file.absolute()),
        architecture=name,
        arch=options.arch,
        sha256=combined_sha256([file]),
    )
    # They decide the head, also where the published weights have none.
    return replace(_with_weights(architecture, file, origin, None, options), gives="classes")


def published_by_torchvision(architecture: Torchvision, options: ReadOptions) -> GraphSource:
    file, name = architecture.published_weights(offline=options.offline), architecture.name
    origin = Source(kind="library", name=name, architecture=name, sha256=combined_sha256([file]))
    return _with_weights(architecture, file, origin, architecture.labels(), options)


def in_timm_folder(location: Location, options: ReadOptions) -> GraphSource:
    config_file = location.folder / "config.json"
    config = read_json_object(config_file)
    architecture = Timm.from_config(config, str(config_file))
    if options.random_weights:
        return with_random_weights(architecture, options)
    labels = config.get("label_names") or architecture.config.get("label_names")
    if not isinstance(labels, list):
        # A fine-tune keeps its base's tag, so only timm's own models are believed.
        official = location.kind == "hub" and location.name.startswith("timm/")
        labels = architecture.labels() if official else None
    file = _weights_in(location.folder)
    origin = source_at(location, architecture.name, [config_file, file])
    return _with_weights(architecture, file, origin, labels and list(map(str, labels)), options)


def _weights_in(path: Path) -> Path:
    if not path.is_dir():
        if not path.exists():
            raise InputError(
                f"{path} does not exist. With `arch=`, the source is a file of weights."
            )
        return path
    files = sorted(file for file in path.iterdir() if file.suffix.lower() in _WEIGHT_SUFFIXES)
    files = [file for file in files if file.name == "model.safetensors"] or files
    if len(files) != 1:
        found = ", ".join(file.name for file in files) or "none"
        raise InputError(f"{path} must hold one file of weights, and has {found}.")
    return files[0]


def from_module(module: Any, options: ReadOptions) -> GraphSource:
    """Reads a ``torch.nn.Module``.

    The caller's module is left as it was, on its device and in its mode.
    """
    model = copy.deepcopy(module).to("cpu", torch.float32)
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.contiguous().numpy().tobytes())
    name = type(module).__name__
    origin = Source(kind="module", name=name, architecture=name, sha256=digest.hexdigest())
    shapes = options.shapes
    if shapes and not options.preprocess:
        seeded = torch.Generator().manual_seed(0)
        names, call = bind(model, list(shapes))
        inputs = {name or "input": torch.randn(shapes[name], generator=seeded) for name in names}
        return GraphSource(origin, partial(export, model, inputs, call), None)
    recipe = _picture_input(model, options)
    [own_name], call = bind(model, list(shapes) or [""])
    inputs = {own_name or "image": example_picture(recipe)}
    return GraphSource(origin, partial(export, model, inputs, call), recipe)


def _picture_input(model: torch.nn.Module, options: ReadOptions) -> Preprocess:
    config, stated = getattr(model, "pretrained_cfg", None), options.preprocess
    if not config and not stated:
        raise InputError(
            "A module does not say what it takes. Give preprocess='imagenet size=224' or the "
            "like for pictures, or shape='1,128' for tensors."
        )
    shapes = list(options.shapes.values())
    if shapes:
        if len(shapes) > 1 or len(shapes[0]) != 4:
            raise InputError("preprocess is for a model whose one input is a batch of pictures.")
        stated = stated.for_input(shapes[0])
    own = Timm(type(model).__name__, config, {}).preprocess if config else PartialPreprocess()
    recipe = stated.over(own).settled()
    if shapes and shapes[0] != recipe.input_shape:
        raise InputError(f"shape is {shapes[0]}, and preprocess makes it {recipe.input_shape}.")
    return recipe
