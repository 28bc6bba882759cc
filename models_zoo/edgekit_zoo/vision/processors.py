"""Resolves the file of a transformers image processor as transformers does, without that library.

A file may leave out any setting, and then its processor's class decides. So edgekit reads the
files of the processors that it knows, and refuses the others.
"""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field, PositiveInt

from edgekit.errors import InputError
from edgekit.files.schema import validate

_BILINEAR, _BICUBIC = 2, 3
_HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_OPENAI = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}


def _usual(size: int, resample: int, levels: Mapping[str, Any], **more: Any) -> dict[str, Any]:
    return {"size": size, "resample": resample, **levels, "crop_size": 224, **more}


_CROPS = {"do_center_crop": True}
_DETR = _usual(800, _BILINEAR, _IMAGENET, max_size=1333)
_MOBILENET = _usual(256, _BILINEAR, _HALVES, **_CROPS)
_CLIP = _usual(224, _BICUBIC, _OPENAI, **_CROPS)

#: The defaults of the processors that take a size of one number for a square's side.
_BY_BOTH_SIDES = {
    "Beit": _usual(224, _BICUBIC, _HALVES),
    "DeiT": _usual(256, _BICUBIC, _HALVES, **_CROPS),
    "DPT": _usual(384, _BICUBIC, _HALVES),
    "EfficientNet": _usual(346, _BICUBIC, _HALVES, crop_size=289, include_top=True),
    "Pvt": _usual(224, _BICUBIC, _IMAGENET),
    "Segformer": _usual(512, _BILINEAR, _IMAGENET),
    "ViT": _usual(224, _BILINEAR, _HALVES),
}
#: The defaults of those that take it for the shorter side.
_BY_SHORT_SIDE = {
    "Bit": _CLIP,
    "CLIP": _CLIP,
    "ConditionalDetr": _DETR,
    "ConvNext": _usual(384, _BICUBIC, _HALVES, crop_pct=0.875),
    "DeformableDetr": _DETR,
    "Detr": _DETR,
    "Levit": _usual(224, _BICUBIC, _IMAGENET, **_CROPS),
    "MobileNetV1": _MOBILENET,
    "MobileNetV2": _MOBILENET,
    "MobileViT": _usual(
        224, _BICUBIC, _HALVES, **_CROPS, crop_size=256, do_flip_channel_order=True
    ),
    "PoolFormer": _usual(224, _BICUBIC, _IMAGENET, **_CROPS, crop_pct=0.9),
    "RTDetr": _usual(640, _BILINEAR, _IMAGENET, do_normalize=False) | {"size": [640, 640]},
    "Siglip": _usual(224, _BICUBIC, _HALVES) | {"size": [224, 224]},
    "Yolos": _DETR,
}
#: By a setting that edgekit has no step for, the values with which it does nothing.
_IDLE = {
    "do_resize": (True,),
    "pad_size": (),
    "keep_aspect_ratio": (False,),
    "ensure_multiple_of": (1,),
    "size_divisor": (1,),
}
_SIDES = ({"height", "width"}, {"shortest_edge"}, {"shortest_edge", "longest_edge"})
_ADVICE = "If resizing, cropping and normalising will do, state them with `preprocess=`."

_Size = PositiveInt | tuple[PositiveInt, PositiveInt] | dict[str, PositiveInt | None]


class _Numbers(BaseModel):
    size: _Size
    crop_size: _Size
    max_size: PositiveInt | None = None
    crop_pct: float | None = Field(None, gt=0)


def kind_of(config: Mapping[str, Any]) -> str:
    """Returns what the names of a processor's classes begin with, such as ``Detr``."""
    name = str(config.get("image_processor_type") or config.get("feature_extractor_type") or "")
    return re.sub(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$", "", name)


def as_loaded(config: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Returns the settings that the processor has once it has loaded this file."""
    if (usual := (_BY_BOTH_SIDES | _BY_SHORT_SIDE).get(kind := kind_of(config))) is None:
        which = f"is for the {kind} processor" if kind else "has no image_processor_type"
        raise InputError(f"{name} {which}, so edgekit does not know its steps. {_ADVICE}")
    settings = usual | {key: value for key, value in config.items() if value is not None}
    for key, idle in _IDLE.items():
        if key in settings and settings[key] not in idle:
            raise InputError(f"{name} has {key}: {settings[key]}, which edgekit lacks. {_ADVICE}")
    numbers = validate(_Numbers, settings, name)
    size, crop = _sides(numbers.size), _sides(numbers.crop_size)
    if kind in _BY_SHORT_SIDE and isinstance(short := numbers.size, int):
        size = {"shortest_edge": short}
        size |= {"longest_edge": numbers.max_size or 0} if "max_size" in usual else {}
    is_cropped = settings.get("do_center_crop") or kind == "ConvNext"
    if set(size) not in _SIDES[: 2 if is_cropped else 3] or set(crop) != _SIDES[0]:
        raise InputError(f"{name} has a size or a crop_size that edgekit lacks. {_ADVICE}")
    return settings | {"size": size, "crop_size": crop, "crop_pct": numbers.crop_pct}


def _sides(size: _Size) -> dict[str, int]:
    if isinstance(size, dict):
        return {key: side for key, side in size.items() if side}
    height, width = (size, size) if isinstance(size, int) else size
    return {"height": height, "width": width}
