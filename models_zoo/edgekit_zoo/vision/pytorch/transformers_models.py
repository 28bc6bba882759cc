"""Classifiers, detectors and backbones of transformers. No code from the checkpoint is run."""

import re
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from edgekit.common.plugins import need
from edgekit.errors import InputError
from edgekit.files.schema import changed
from edgekit.files.text import optional_json, read_json_object
from edgekit_zoo.checkpoints.config import is_vision_backbone
from edgekit_zoo.checkpoints.source_libraries import SAFELY, loading
from edgekit_zoo.checkpoints.weights import weight_files
from edgekit_zoo.origins.locate import Location
from edgekit_zoo.origins.provenance import source_at
from edgekit_zoo.vision.library_answers import (
    Answer,
    Answerer,
    Library,
    best_first,
    pixel_fault,
    trial_photos,
)
from edgekit_zoo.vision.model_configs import DETECTORS, labels_in, scores_in
from edgekit_zoo.vision.preprocessing import PartialPreprocess, from_transformers
from edgekit_zoo.vision.pytorch.libraries import Timm
from edgekit_zoo.vision.pytorch.torch_export import export_for_pictures, features_in, randomize
from edgekit_zoo.vision.source import Exported, GraphSource, ReadOptions

_IN_FLOAT = {"attn_implementation": "eager", "dtype": torch.float32}


def open_transformers(location: Location, options: ReadOptions) -> GraphSource:
    transformers, folder = need("transformers", "vision"), location.folder
    config = read_json_object(folder / "config.json")
    is_backbone = is_vision_backbone(folder)
    boxes = None if is_backbone else DETECTORS.get(str(config.get("model_type")))
    if not boxes and "ForObjectDetection" in str(config.get("architectures")):
        known = ", ".join(DETECTORS)
        raise InputError(f"{location.name} is none of the detectors that edgekit reads: {known}.")
    _refuse_other_sources(config, location.name)
    files = [folder / "config.json", *([] if options.random_weights else weight_files(folder))]
    origin = source_at(location, str(config.get("model_type")), files)
    with loading("transformers", location.name):
        settings = transformers.AutoConfig.from_pretrained(folder, **SAFELY)
        stated = _stated(transformers, location, config, complete=not options.preprocess)
    recipe = options.recipe_over(stated)
    head = "" if is_backbone else "ForObjectDetection" if boxes else "ForImageClassification"
    kind = getattr(transformers, f"AutoModel{head}")

    def exported() -> Exported:
        with loading("transformers", location.name), torch.random.fork_rng(devices=[]):
            if options.random_weights:
                torch.manual_seed(0)
                model = kind.from_config(settings, trust_remote_code=False, **_IN_FLOAT)
                randomize(model, recipe)
            else:
                model = _trained(kind, location)
        return export_for_pictures(model, recipe)

    def answerer() -> Answerer:
        processor = transformers.AutoImageProcessor.from_pretrained(folder, **SAFELY)
        model = _trained(kind, location)
        if boxes or is_backbone:
            return partial(_detected if boxes else _described, model, processor)
        pipeline = transformers.ImageClassificationPipeline(
            model, image_processor=processor, device="cpu"
        )
        return partial(_classified, pipeline)

    return GraphSource(
        changed(origin, random_weights=options.random_weights),
        exported,
        recipe,
        None if options.random_weights else labels_in(settings.to_dict()),
        scores_in(settings.to_dict()),
        "features" if is_backbone else "classes",
        boxes,
        library=Library("transformers", answerer),
    )


def _trained(kind: Any, location: Location) -> Any:
    model, loaded = kind.from_pretrained(
        location.folder, use_safetensors=True, output_loading_info=True, **SAFELY, **_IN_FLOAT
    )
    missing = sorted(loaded["missing_keys"])  # transformers has filled these at random.
    if missing and all(key.startswith("pooler.") for key in missing):
        model.pooler = None  # Backbones such as DINO's are published without this optional layer.
    elif missing:
        raise InputError(f"{location.name} lacks the tensor {missing[0]}.")
    return model


@torch.no_grad()
def _described(model: Any, processor: Any, photo: Image.Image) -> Answer:
    inputs = processor(images=photo, return_tensors="pt")
    first, *_ = features_in(model(**inputs)).values()
    return Answer(inputs.pixel_values.numpy(), first.numpy())


@torch.no_grad()
def _detected(model: Any, processor: Any, photo: Image.Image) -> Answer:
    inputs = processor(images=photo, return_tensors="pt")
    [found] = processor.post_process_object_detection(model(**inputs), 0, [photo.size[::-1]])
    return Answer(inputs.pixel_values.numpy(), boxes=best_first(found))


def _classified(pipeline: Any, photo: Image.Image) -> Answer:
    inputs, config = pipeline.preprocess(photo), pipeline.model.config
    outputs = pipeline.forward(inputs)
    ranked = pipeline.postprocess(outputs, top_k=config.num_labels)
    scores = np.array([each["score"] for each in ranked])
    return Answer(inputs["pixel_values"].numpy(), outputs["logits"].numpy(), scores)


def _refuse_other_sources(config: dict[str, Any], name: str) -> None:
    """A backbone's name could have transformers or timm fetch another repository."""
    for part in (config, config.get("backbone_config")):
        backbone = part.get("backbone") if isinstance(part, dict) else None
        if backbone and not re.fullmatch(r"[\w.]+", str(backbone)):
            raise InputError(
                f"{name} takes its backbone from {backbone}, which is not its own file."
            )


def _stated(
    transformers: Any, location: Location, config: dict[str, Any], *, complete: bool
) -> PartialPreprocess:
    """Returns the preprocessing that the checkpoint states.

    If that is to be ``complete``, our reading of the processor must give the processor's tensors.
    """
    if "pretrained_cfg" in config:  # A timm model in the wrapper of transformers.
        return Timm.from_config(config, location.name).preprocess
    in_processor = "image_processor" in optional_json(location.folder / "processor_config.json")
    if not (in_processor or (location.folder / "preprocessor_config.json").is_file()):
        return PartialPreprocess()
    processor = transformers.AutoImageProcessor.from_pretrained(location.folder, **SAFELY)
    stated = from_transformers(processor.to_dict(), location.name)
    for photo in trial_photos(stated.settled()) if complete else ():
        theirs = np.asarray(processor(photo).pixel_values[0])[None]
        if fault := pixel_fault(photo, stated.settled(), theirs):
            raise InputError(
                f"{type(processor).__name__} does more than resize, crop and normalise: it "
                f"{fault}. If something near it will do, state that with `preprocess=`."
            )
    return stated
