"""timm and torchvision models with published, own or random weights."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from edgekit.bundle.source import Source
from edgekit.errors import InputError
from edgekit.files.text import digest_of, read_json_object
from edgekit_zoo.checkpoints.locate import Location
from edgekit_zoo.checkpoints.provenance import combined_sha256, source_at
from edgekit_zoo.vision.libraries import Architecture, Timm, Torchvision
from edgekit_zoo.vision.source import Exported, GraphSource, ReadOptions
from edgekit_zoo.vision.ssd import ssdlite_with
from edgekit_zoo.vision.state_dicts import fitted, read_state
from edgekit_zoo.vision.torch_export import export_for_pictures, randomize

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
    return GraphSource(origin, exported, recipe, gives=architecture.gives, boxes=architecture.boxes)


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
        if isinstance(architecture, Torchvision) and architecture.boxes:
            return export_for_pictures(ssdlite_with(state, recipe.size), recipe)
        build = partial(architecture.build, size=recipe.size, keys=list(state))
        return export_for_pictures(fitted(build, state, architecture.name), recipe)

    return GraphSource(
        origin, exported, recipe, labels, gives=architecture.gives, boxes=architecture.boxes
    )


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
