"""Preprocessing as users and libraries state it, and the one form that a bundle keeps."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from edgekit.bundle.vision import Filter, Fit, Preprocess, Side
from edgekit.errors import InputError
from edgekit.files.schema import Strict, validate
from edgekit.files.text import parse_json_object, read_text
from edgekit_zoo.files.yaml_documents import parse_document
from edgekit_zoo.vision.processors import as_loaded, kind_of

MAX_BYTES = 16 << 20

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
PRESETS: dict[str, dict[str, Any]] = {
    "imagenet": {**IMAGENET, "crop_pct": 0.875, "fit": "cover", "filter": "bilinear"},
    "unit": {"mean": 0, "std": 1},
    "symmetric": {"mean": 0.5, "std": 0.5},
}
#: Pillow's filters, in the order of its numbers, which transformers stores.
FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")

_YOLOS_PATCH = 16
_TIMM_INPUT = (3, 224, 224)
_SYNONYMS = {"interpolation": "filter", "image_mean": "mean", "image_std": "std"}


def _numbers(value: Any) -> Any:
    if isinstance(value, str):
        return re.split(r"\s*[,x×]\s*|\s+", value.strip("[]() "))  # noqa: RUF001
    return value if isinstance(value, list | tuple) else [value]


def _pair(value: Any) -> Any:
    numbers = list(_numbers(value))
    return numbers * 2 if len(numbers) == 1 else numbers


_Word = BeforeValidator(
    lambda v: v.strip().lower().replace("gray", "grey") if type(v) is str else v
)
_Pair = Annotated[tuple[Side, Side], BeforeValidator(_pair)]
_Numbers = Annotated[list[float], BeforeValidator(_numbers), Field(min_length=1, max_length=3)]


class PartialPreprocess(Strict):
    """Holds what one party says about preprocessing. It need not be everything."""

    size: _Pair | None = None
    resize: _Pair | None = None
    crop_pct: Annotated[float, Field(ge=0.1, le=1)] | None = None
    fit: Annotated[Fit, _Word] | None = None
    longest: Side | None = None
    multiple: Side | None = None
    crop_rounding: Annotated[Literal["even", "down"], _Word] | None = None
    filter: Annotated[Filter, _Word] | None = None
    mean: _Numbers | None = None
    std: _Numbers | None = None
    channels: Annotated[Literal["rgb", "bgr", "grey"], _Word] | None = None
    layout: Annotated[Literal["nchw", "nhwc"], _Word] | None = None

    def __bool__(self) -> bool:
        return bool(self.model_dump(exclude_none=True))

    def over(self, base: "PartialPreprocess") -> "PartialPreprocess":
        """Lays these settings over a base.

        A new size keeps the share of the picture that the base's crop takes. A size that is
        stated with no fit is that of the input, which then no longer follows the picture.
        """
        ours, theirs = (side.model_dump(exclude_none=True) for side in (self, base))
        if self.size not in (None, base.size) and base.size and base.resize:
            theirs["crop_pct"] = base.size[0] / theirs.pop("resize")[0]
        if self.size and base.fit == "proportional":
            del theirs["fit"]
        if self.crop_pct:
            theirs.pop("resize", None)
        return PartialPreprocess(**theirs | ours)

    def for_input(self, shape: Sequence[int | None]) -> "PartialPreprocess":
        """Adds what the shape of a batch of pictures implies. ``None`` is an unknown size."""
        implies_last = shape[1] not in (1, 3) and shape[3] in (1, 3)
        last = self.layout == "nhwc" if self.layout else implies_last
        channels, *size = (shape[3], *shape[1:3]) if last else shape[1:]
        implied = {
            "size": size if all(size) else None,
            "layout": "nhwc" if last else "nchw",
            "channels": "grey" if channels == 1 else "rgb",
        }
        return self.over(validate(PartialPreprocess, implied, "The input's shape"))

    def settled(self) -> Preprocess:
        if self.size is None or self.mean is None or self.std is None:
            missing = [key for key in ("size", "mean", "std") if getattr(self, key) is None]
            raise InputError(
                f"The model does not say its input's {' or '.join(missing)}. "
                "Give `preprocess=`, such as `imagenet size=224` or `size=224 mean=0.5 std=0.5`."
            )
        count = 1 if self.channels == "grey" else 3
        # No mean is above 1 and no spread above 2 on a scale of 0 to 1, so these are of 0 to 255.
        scale = 255 if max(self.mean) > 1 or max(self.std) > 2 else 1
        mean, std = ([v / scale for v in vs] for vs in (self.mean, self.std))
        values = {
            "filter": "bilinear",
            "resize": [math.floor(side / (self.crop_pct or 1)) for side in self.size],
            "fit": "cover" if self.crop_pct or self.resize else "stretch",
            **self.model_dump(exclude_none=True),
            "mean": mean * count if len(mean) == 1 else mean,
            "std": std * count if len(std) == 1 else std,
        }
        if self.fit in ("letterbox", "proportional", "tile"):
            values["resize"] = self.size
        if self.fit != "proportional":
            values = {key: values[key] for key in values.keys() - {"longest", "multiple"}}
        return validate(Preprocess, values, "The preprocessing")


def read_preprocess(given: str | Mapping[str, Any] | None) -> PartialPreprocess:
    """Reads the option ``preprocess``: a mapping, a JSON or YAML file, or presets and
    ``key=value``.
    """
    if given is None or isinstance(given, Mapping):
        return _from_mapping(given or {}, "`preprocess=`")
    if not re.search(r"\.(json|ya?ml)$", given, re.I):
        return parse_preprocess(given)
    text = read_text(Path(given).expanduser(), MAX_BYTES)
    is_json = given.lower().endswith(".json") and text.lstrip().startswith("{")
    values = parse_json_object(text, given) if is_json else parse_document(text, given).values
    if not isinstance(values, dict):
        raise InputError(f"{given} must hold keys and values, such as `size: 224`.")
    if isinstance(values.get("pretrained_cfg"), dict) or "input_size" in values:
        return from_timm(pretrained_cfg_of(values, given), given)
    if isinstance(values.get("image_processor"), dict):  # A processor of several parts.
        values = values["image_processor"]
    if values.keys() & {"do_resize", "image_processor_type", "feature_extractor_type"}:
        if not is_json:
            raise InputError(f"{given} has the keys of transformers, which keeps them as JSON.")
        return from_transformers(as_loaded(values, given), given)
    return _from_mapping(values, given)


def parse_preprocess(text: str) -> PartialPreprocess:
    presets, *pairs = re.split(r"([A-Za-z_-]+)\s*=", text)
    stated = PartialPreprocess()
    for word in re.findall(r"[^\s,;]+", presets):
        if word.lower() not in PRESETS:
            raise InputError(
                f"`preprocess=` has {word!r}, which is not key=value, a .json or .yaml file, or "
                f"one of {', '.join(PRESETS)}."
            )
        stated = PartialPreprocess(**PRESETS[word.lower()]).over(stated)
    values = {key: value.strip(" ,;") for key, value in zip(pairs[::2], pairs[1::2], strict=True)}
    return _from_mapping(values, "`preprocess=`").over(stated)


def _from_mapping(values: Mapping[Any, Any], name: str) -> PartialPreprocess:
    keyed = {re.sub("[- ]", "_", str(key).strip().lower()): value for key, value in values.items()}
    renamed = {_SYNONYMS.get(key, key): value for key, value in keyed.items()}
    return validate(PartialPreprocess, renamed, name)


def pretrained_cfg_of(config: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Returns the ``pretrained_cfg`` of timm's ``config.json``, as timm resolves it.

    The arguments that the model was built with decide the input's channels and a fixed size.
    """
    inner, arguments = config.get("pretrained_cfg", config), config.get("model_args") or {}
    if not isinstance(arguments, dict) or not isinstance(inner, dict):
        raise InputError(f"{name}: model_args and pretrained_cfg must be objects.")
    channels, *size = _numbers(inner.get("input_size") or _TIMM_INPUT)
    takes_any_size = arguments.get("dynamic_img_size") or arguments.get("strict_img_size") is False
    is_fixed = bool(inner.get("fixed_input_size")) and not takes_any_size
    if is_fixed and arguments.get("img_size"):
        size = _pair(arguments["img_size"])
    shape = [arguments.get("in_chans") or channels, *size]
    return inner | {"input_size": shape, "fixed_input_size": is_fixed}


def from_timm(config: Mapping[str, Any], name: str) -> PartialPreprocess:
    """Reads a ``pretrained_cfg``, with the defaults of timm's ``resolve_data_config``."""
    shape, mode = config.get("input_size") or _TIMM_INPUT, config.get("crop_mode") or "center"
    if not isinstance(shape, list | tuple) or len(shape) != 3 or str(shape[0]) not in ("1", "3"):
        raise InputError(f"{name}: input_size must be 1 or 3 channels, a height and a width.")
    if mode not in ("center", "squash"):
        raise InputError(f"{name}: the crop_mode {mode!r} is not supported.")
    values = {
        "size": shape[1:],
        "crop_pct": config.get("crop_pct") or 0.875,
        "fit": "cover" if mode == "center" else "stretch",
        "filter": config.get("interpolation") or "bicubic",
        "channels": "rgb" if str(shape[0]) == "3" else "grey",
        **{key: config.get(key) or default for key, default in IMAGENET.items()},
    }
    return validate(PartialPreprocess, values, name)


def pixels_of_transformers(config: Mapping[str, Any], name: str) -> PartialPreprocess:
    """Returns the filter, mean and spread of an image processor's settings."""
    resample = config.get("resample", 2)
    factor = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    if resample not in range(len(FILTERS)) or type(factor) not in (int, float) or factor <= 0:
        raise InputError(f"{name}: resample or rescale_factor is not valid.")
    normalizes = config.get("do_normalize") is not False
    keys = {key: config.get(f"image_{key}") for key in ("mean", "std")}
    stated = validate(PartialPreprocess, keys if normalizes else PRESETS["unit"], name)
    mean, std = stated.mean or [], stated.std or []
    # Both are EfficientNet's. The first subtracts 1, and the second divides by the spread again.
    if config.get("rescale_offset") and config.get("do_rescale", True):
        mean = [value + 1 for value in mean]
    if config.get("include_top"):
        again = validate(PartialPreprocess, keys, name).std or [1]
        std = [value * other for value, other in zip(std * 3, again * 3, strict=False)][:3]
    scaled = {
        key: [round(value / (255 * factor), 9) for value in values] or None
        for key, values in (("mean", mean), ("std", std))
    }
    return validate(PartialPreprocess, {"filter": FILTERS[int(resample)], **scaled}, name)


def from_transformers(config: Mapping[str, Any], name: str) -> PartialPreprocess:
    """Reads the settings of an image processor that is loaded, so that all of them are there."""
    size, crop = (dict(config.get(key) or {}) for key in ("size", "crop_size"))
    kind, crop_pct, short = kind_of(config), config.get("crop_pct"), size.get("shortest_edge")

    def pair(sides: Mapping[str, Any]) -> Any:
        return sides.get("shortest_edge") or [
            sides.get(side) or sides.get(f"max_{side}") for side in ("height", "width")
        ]

    scaled = pair(size) if size else None
    if kind == "Levit" and short:
        scaled = int(256 / 224 * short)
    elif kind == "PoolFormer" and crop_pct and short:
        scaled = int(short / crop_pct)
    values = {"size": scaled, "fit": "cover" if short else "stretch"}
    if kind == "ConvNext" and crop_pct and short:  # ResNets use it too.
        values |= {"crop_pct": crop_pct} if short < 384 else {"fit": "stretch"}
    elif config.get("do_center_crop") and crop:
        values |= {"size": pair(crop), "resize": scaled}
    elif short:
        multiple = _YOLOS_PATCH if kind == "Yolos" else None
        values |= {"fit": "proportional", "longest": size.get("longest_edge"), "multiple": multiple}
    if kind == "MobileViT":
        values["channels"] = "bgr" if config.get("do_flip_channel_order") else "rgb"
        # The processor has the setting, but no such step.
        config = {**config, "do_normalize": False}
    stated = validate(PartialPreprocess, values | {"crop_rounding": "down"}, name)
    return stated.over(pixels_of_transformers(config, name))
