"""What ``run`` prints and writes for the models that take pictures."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from edgekit.cli.command import keep_on_failure, print_json, printable
from edgekit.cli.terminal import print_table
from edgekit.errors import InputError
from edgekit.files.writing import FileKind, check_writable
from edgekit.tasks.classification import Classifier, Prediction
from edgekit.tasks.detection import Detection, Detector
from edgekit.tasks.image_to_image import ImageModel
from edgekit.tasks.segmentation import MASK, OVERLAY, Segmenter
from edgekit.vision.picture_files import PICTURE, check_storable, save_picture
from edgekit.vision.pictures import open_picture, open_with_alpha

Model = Classifier | Segmenter | Detector | ImageModel

#: The files that each writes for a picture, by the word in their names.
_FILES: dict[type, dict[str, FileKind]] = {
    Classifier: {},
    Segmenter: {"mask": MASK, "overlay": OVERLAY},
    Detector: {"boxes": PICTURE},
    ImageModel: {"result": PICTURE},
}


def print_predictions(
    model: Model,
    images: Sequence[Path],
    limits: Mapping[str, Any],
    output: Path | None,
    as_json: bool,
) -> None:
    """``limits`` are arguments of the model's ``predict``."""
    if not images:
        raise InputError("Give a picture with --image.")
    places = _places(images, _FILES[type(model)], output or Path())
    results: list[dict[str, Any]] = []
    keep_on_failure({"results": results})
    for image, files in zip(images, places, strict=True):
        found = _predicted(model, image, limits, files)
        named = {kind: str(path) for kind, path in files.items()}
        results.append({"image": str(image), "predictions": list(map(asdict, found)), **named})
        if not as_json:
            if len(images) > 1:
                click.echo(printable(f"{image}:"))
            rows = [(f"{each.score:6.1%}", _described(each)) for each in found]
            if isinstance(model, Detector) and not found:
                rows = [("Objects", "none")]
            print_table([*rows, *((kind.title(), path) for kind, path in named.items())])
    if as_json:
        print_json({**(results[0] if len(results) == 1 else {}), "results": results})


def _predicted(
    model: Model, image: Path, limits: Mapping[str, Any], files: Mapping[str, Path]
) -> Sequence[Prediction | Detection]:
    """Writes the picture's files too."""
    if isinstance(model, Segmenter):
        segmentation = model.predict(image)
        segmentation.save_mask(files["mask"])
        segmentation.save_overlay(files["overlay"])
        return segmentation.predictions
    if isinstance(model, Detector):
        picture = open_picture(image)
        check_storable(files["boxes"], picture.size, picture.mode)
        detections = model.predict(image, **limits)
        save_picture(model.draw(picture, detections), files["boxes"])
        return detections
    if isinstance(model, ImageModel):
        picture = open_with_alpha(image)
        size = model.scale * picture.width, model.scale * picture.height
        check_storable(files["result"], size, picture.mode)
        save_picture(model.predict(picture), files["result"])
        return []
    return model.predict(image, **limits)


def _described(found: Prediction | Detection) -> str:
    name = f"{found.label} ({found.index})"
    if isinstance(found, Prediction):
        return name
    return "{} from {:.0f}, {:.0f} to {:.0f}, {:.0f}".format(name, *found.box)


def _places(
    images: Sequence[Path], kinds: Mapping[str, FileKind], output: Path
) -> list[dict[str, Path]]:
    """Returns each picture's files, once it is sure that all can be written.

    ``output`` is their folder, or the file itself if there is only one.
    """
    if not kinds:
        return [{} for _ in images]
    if output.suffix.lower() in PICTURE.suffixes and not output.is_dir():
        if len(images) * len(kinds) > 1:
            raise InputError(f"{output} is named as one file, and -o needs a folder for several.")
        places = [dict.fromkeys(kinds, output)]
    else:
        # Some file systems ignore letter case.
        [(stem, count)] = Counter(image.stem.lower() for image in images).most_common(1)
        if count > 1:
            raise InputError(f"The files of two pictures named {stem} would overwrite each other.")
        if output.is_file():
            raise InputError(f"{output} is a file, and -o takes a folder here.")
        try:
            output.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {output}: {error.strerror}.") from error
        places = [{k: output / f"{image.stem}.{k}.png" for k in kinds} for image in images]
    for files in places:
        for name, path in files.items():
            check_writable(path, kinds[name])
    return places
