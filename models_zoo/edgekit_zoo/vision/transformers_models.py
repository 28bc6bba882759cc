"""Image classifiers and detectors of transformers. No code from the checkpoint is run."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import torch

from edgekit.bundle.vision import Preprocess
from edgekit.common.plugins import need
from edgekit.errors import InputError
from edgekit.files.schema import changed
from edgekit.files.text import read_json_object
from edgekit.vision.preprocess import preprocess
from edgekit_zoo.checkpoints.locate import Location
from edgekit_zoo.checkpoints.provenance import source_at
from edgekit_zoo.checkpoints.tokenizer_files import optional_json
from edgekit_zoo.checkpoints.weights import weight_files
from edgekit_zoo.vision.drawings import drawing
from edgekit_zoo.vision.libraries import Timm
from edgekit_zoo.vision.preprocessing import PartialPreprocess, from_transformers
from edgekit_zoo.vision.source import Exported, GraphSource, ReadOptions
from edgekit_zoo.vision.torch_export import export_for_pictures, quiet, randomize

_SAFELY = {"trust_remote_code": False, "local_files_only": True}
_MOST_GREY_LEVELS = 1.0  # On average. Its two back ends round differently.
#: By model type, how the outputs are read. DETR's descendants differ in that, so each is named.
_DETECTORS = {"detr": "detr", "yolos": "detr", "table-transformer": "detr"}
_DETECTORS |= dict.fromkeys(("rt_detr", "rt_detr_v2", "conditional_detr", "d_fine"), "rt-detr")


def open_transformers(location: Location, options: ReadOptions) -> GraphSource:
    transformers, folder = need("transformers", "vision"), location.folder
    config = read_json_object(folder / "config.json")
    boxes = _DETECTORS.get(str(config.get("model_type")))
    if not boxes and "ForObjectDetection" in str(config.get("architectures")):
        known = ", ".join(_DETECTORS)
        raise InputError(f"{location.name} is none of the detectors that edgekit reads: {known}.")
    _refuse_other_sources(config, location.name)
    files = [folder / "config.json", *([] if options.random_weights else weight_files(folder))]
    origin = source_at(location, str(config.get("model_type")), files)
    with _loading(transformers, location.name):
        settings = transformers.AutoConfig.from_pretrained(folder, **_SAFELY)
        stated = _stated(
            transformers, location, config, complete=not options.preprocess, is_square=bool(boxes)
        )
    recipe = options.preprocess.over(stated).settled()

    def exported() -> Exported:
        kind = getattr(
            transformers, f"AutoModelFor{'ObjectDetection' if boxes else 'ImageClassification'}"
        )
        loading = {"attn_implementation": "eager", "dtype": torch.float32}
        with _loading(transformers, location.name), torch.random.fork_rng(devices=[]):
            if options.random_weights:
                torch.manual_seed(0)
                model = kind.from_config(settings, trust_remote_code=False, **loading)
                randomize(model, recipe)
            else:
                model, loaded = kind.from_pretrained(
                    folder, use_safetensors=True, output_loading_info=True, **_SAFELY, **loading
                )
                if missing := sorted(loaded["missing_keys"]):  # It would fill them at random.
                    raise InputError(f"{location.name} lacks the tensor {missing[0]}.")
        return export_for_pictures(model, recipe)

    names = [str(label) for _, label in sorted(settings.id2label.items())]
    named = not options.random_weights and not all(re.fullmatch(r"LABEL_\d+", n) for n in names)
    several = config.get("problem_type") == "multi_label_classification"
    scores: Literal["sigmoid"] | None = "sigmoid" if several else None
    source = changed(origin, random_weights=options.random_weights)
    return GraphSource(source, exported, recipe, names if named else None, scores, "classes", boxes)


def _refuse_other_sources(config: dict[str, Any], name: str) -> None:
    """A backbone's name could have transformers or timm fetch another repository."""
    for part in (config, config.get("backbone_config")):
        backbone = part.get("backbone") if isinstance(part, dict) else None
        if backbone and not re.fullmatch(r"[\w.]+", str(backbone)):
            raise InputError(
                f"{name} takes its backbone from {backbone}, which is not its own file."
            )


def _stated(
    transformers: Any,
    location: Location,
    config: dict[str, Any],
    *,
    complete: bool,
    is_square: bool,
) -> PartialPreprocess:
    """Returns the preprocessing that the checkpoint states.

    If the user adds nothing, our reading of the processor must give the processor's tensor.
    A detector's has the picture's proportions, so it is tried on one that ``is_square``.
    """
    if "pretrained_cfg" in config:  # A timm model in the wrapper of transformers.
        return Timm.from_config(config, location.name).preprocess
    in_processor = "image_processor" in optional_json(location.folder / "processor_config.json")
    if not (in_processor or (location.folder / "preprocessor_config.json").is_file()):
        return PartialPreprocess()
    processor = transformers.AutoImageProcessor.from_pretrained(location.folder, **_SAFELY)
    stated = from_transformers(processor.to_dict(), location.name)
    if complete and not _same_tensor(stated.settled(), processor, is_square):
        raise InputError(
            f"{type(processor).__name__} does more than resize, crop and normalise. "
            "If something near it will do, state that with `preprocess=`."
        )
    return stated


def _same_tensor(recipe: Preprocess, processor: Any, is_square: bool) -> bool:
    picture = drawing(0, 400).crop((0, 0, 400, 400 if is_square else 301))
    ours, theirs = preprocess(picture, recipe), np.asarray(processor(picture).pixel_values[0])
    if ours[0].shape != theirs.shape:
        return False
    return bool(np.abs(ours - theirs).mean() * 255 * min(recipe.std) <= _MOST_GREY_LEVELS)


@contextmanager
def _loading(transformers: Any, name: str) -> Iterator[None]:
    log = transformers.utils.logging
    level, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        with quiet():
            yield
    except InputError:
        raise
    except Exception as error:  # It has no base class of its own.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"transformers cannot load {name}: {cause}") from error
    finally:
        log.set_verbosity(level)
        if bars:
            log.enable_progress_bar()
