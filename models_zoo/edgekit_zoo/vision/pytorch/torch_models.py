"""timm and torchvision models with published, own or random weights."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from edgekit.bundle.source import Source
from edgekit.common.plugins import need
from edgekit.errors import InputError
from edgekit.files.text import digest_of, read_json_object
from edgekit_zoo.origins.locate import Location
from edgekit_zoo.origins.provenance import combined_sha256, source_at
from edgekit_zoo.vision.library_answers import Answerer, Library
from edgekit_zoo.vision.pytorch.libraries import Architecture, Timm, Torchvision
from edgekit_zoo.vision.pytorch.ssd import ssdlite_with
from edgekit_zoo.vision.pytorch.state_dicts import fitted, read_state
from edgekit_zoo.vision.pytorch.torch_answers import ssd_answerer, timm_answerer, transforming
from edgekit_zoo.vision.pytorch.torch_export import export_for_pictures, randomize
from edgekit_zoo.vision.source import Exported, GraphSource, ReadOptions

_WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar")


def with_random_weights(architecture: Architecture, options: ReadOptions) -> GraphSource:
    recipe = options.recipe_over(architecture.preprocess)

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
    return GraphSource(origin, exported, recipe, gives=architecture.gives, boxes=architecture.boxes)


def _with_weights(
    architecture: Architecture,
    file: Path,
    origin: Source,
    labels: list[str] | None,
    options: ReadOptions,
) -> GraphSource:
    recipe = options.recipe_over(architecture.preprocess)

    def trained() -> Any:
        state = read_state(file)
        if isinstance(architecture, Torchvision) and architecture.boxes:
            return ssdlite_with(state, recipe.size)
        build = partial(architecture.build, size=recipe.size, keys=list(state))
        return fitted(build, state, architecture.name)

    return GraphSource(
        origin,
        lambda: export_for_pictures(trained(), recipe),
        recipe,
        labels,
        "softmax",
        architecture.gives,
        architecture.boxes,
        library=_library_of(architecture, trained),
    )


def _library_of(architecture: Architecture, trained: Callable[[], Any]) -> Library | None:
    """Returns the library with its published preprocessing for an architecture, if it has one."""
    if isinstance(architecture, Timm):
        return Library("timm", lambda: timm_answerer(trained(), architecture.config))
    if not isinstance(architecture, Torchvision):
        return None
    if architecture.boxes:
        return Library("torchvision", lambda: ssd_answerer(architecture.bare_name, trained()))
    transform = architecture.published.transforms()
    return Library("torchvision", lambda: transforming(trained(), transform))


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
    # The weights decide the head, also where the published weights have none.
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
    older = "pretrained_cfg" not in config and config.get("labels")
    labels = older or config.get("label_names") or architecture.config.get("label_names")
    if not isinstance(labels, list):
        # A fine-tune keeps its base's tag, so only timm's own models are believed.
        official = location.kind == "hub" and location.name.startswith("timm/")
        labels = architecture.labels() if official else None
    file = _weights_in(location.folder)
    origin = source_at(location, architecture.name, [config_file, file])
    source = _with_weights(architecture, file, origin, labels and list(map(str, labels)), options)

    def answerer() -> Answerer:
        """Here timm reads the config itself. It is not given the weights, which may be a pickle."""

        def build(classes: int | None) -> Any:
            timm = need("timm", "vision")
            return timm.create_model(f"local-dir:{location.folder}", num_classes=classes)

        return timm_answerer(fitted(build, read_state(file), architecture.name))

    return replace(source, library=Library("timm", answerer))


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
