"""Architectures by name, from timm, torchvision and edgekit itself."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlparse

from edgekit.common.plugins import need
from edgekit.errors import EdgekitError, InputError
from edgekit_zoo.catalog import catalog
from edgekit_zoo.vision.label_files import imagenet_labels
from edgekit_zoo.vision.preprocessing import (
    PRESETS,
    PartialPreprocess,
    from_timm,
    pretrained_cfg_of,
)

# A config is untrusted, and these arguments would have timm read or fetch other files.
_LOADER_ARGUMENTS = ("pretrained", "checkpoint", "cache_dir", "file", "url")
_SSDLITE = "ssdlite320_mobilenet_v3_large"
_FOR_SSDLITE = PartialPreprocess(size=(320, 320), filter="linear", **PRESETS["symmetric"])


@dataclass(frozen=True)
class Timm:
    bare_name: str
    config: Mapping[str, Any]
    arguments: Mapping[str, Any]
    boxes: None = None

    @staticmethod
    def named(name: str) -> "Timm":
        timm = need("timm", "vision")
        _check_known("timm", name.partition(".")[0], timm.list_models())
        try:
            config = timm.get_pretrained_cfg(name)
        except RuntimeError as error:
            raise InputError(f"timm has no weights tagged {name}.") from error
        return Timm(name.partition(".")[0], config.to_dict() if config else {}, {})

    @staticmethod
    def from_config(config: Mapping[str, Any], place: str) -> "Timm":
        name, arguments = str(config.get("architecture")), config.get("model_args") or {}
        inner = pretrained_cfg_of(config, place)
        _check_known("timm", name, need("timm", "vision").list_models())
        for key in arguments:
            if any(word in key for word in _LOADER_ARGUMENTS):
                raise InputError(f"{place}: model_args.{key} could load other files.")
        # A global_pool beside model_args is a note, which timm does not read back.
        kept = {"num_classes": config["num_classes"]} if "num_classes" in config else {}
        return Timm(name, inner, kept | arguments)

    @property
    def name(self) -> str:
        return f"timm/{self.bare_name}"

    @property
    def preprocess(self) -> PartialPreprocess:
        return from_timm(self.config, self.name)

    @property
    def gives(self) -> Literal["classes", "features"]:
        return "features" if self._classes == 0 else "classes"

    @property
    def _classes(self) -> Any:
        return self.arguments.get("num_classes", self.config.get("num_classes"))

    def labels(self) -> list[str] | None:
        return imagenet_labels(self._classes)

    def build(self, classes: int | None, size: tuple[int, int], keys: list[str]) -> Any:
        arguments = {"in_chans": (self.config.get("input_size") or [3])[0], **self.arguments}
        if classes is not None:
            arguments["num_classes"] = classes
        if self.config.get("fixed_input_size"):
            arguments["img_size"] = size[0] if size[0] == size[1] else size
        try:
            return need("timm", "vision").create_model(self.bare_name, **arguments)
        except (TypeError, ValueError, AssertionError, RuntimeError) as error:
            raise InputError(f"timm cannot build {self.name}: {error}") from error


@dataclass(frozen=True)
class Torchvision:
    bare_name: str
    gives: Literal["classes"] = "classes"

    @staticmethod
    def names() -> list[str]:
        models = need("torchvision.models", "vision")
        return [*models.list_models(models), *models.list_models(models.segmentation), _SSDLITE]

    @property
    def name(self) -> str:
        return f"torchvision/{self.bare_name}"

    @property
    def boxes(self) -> str | None:
        return "ssd" if self.bare_name == _SSDLITE else None

    @property
    def published(self) -> Any:
        return need("torchvision.models", "vision").get_model_weights(self.bare_name).DEFAULT

    @property
    def preprocess(self) -> PartialPreprocess:
        if self.boxes:
            return _FOR_SSDLITE
        steps = self.published.transforms()
        sizes = {"size": steps.resize_size, "fit": "proportional"}  # A segmenter's has no crop.
        if hasattr(steps, "crop_size"):
            sizes = {"size": steps.crop_size, "resize": steps.resize_size}
        pixels = {"mean": steps.mean, "std": steps.std, "filter": steps.interpolation.value}
        return PartialPreprocess.model_validate(sizes | pixels)

    def labels(self) -> list[str] | None:
        return [name.strip("_") for name in self.published.meta["categories"]]

    def build(self, classes: int | None, size: tuple[int, int], keys: list[str]) -> Any:
        models = need("torchvision.models", "vision")
        if self.boxes:
            from edgekit_zoo.vision.pytorch.ssd import Candidates, ssdlite_for

            return Candidates(ssdlite_for(size, classes), size)
        arguments: dict[str, Any] = {} if classes is None else {"num_classes": classes}
        if self.bare_name in models.list_models(models.segmentation):
            arguments["weights_backbone"] = None  # The default would download it.
            if any("aux_classifier." in key for key in keys):
                arguments["aux_loss"] = True
        elif self.bare_name in ("googlenet", "inception_v3"):
            raise InputError(
                f"{self.name} changes its input in a way that its weights do not record. "
                "Give edgekit.convert the module itself."
            )
        return models.get_model(self.bare_name, weights=None, **arguments)

    def published_weights(self, *, offline: bool) -> Path:
        """Downloads the weights into PyTorch's own cache.

        The name holds the start of the file's SHA-256.
        """
        hub, url = need("torch.hub", "vision"), self.published.url
        path = Path(hub.get_dir(), "checkpoints", Path(urlparse(url).path).name)
        if path.is_file():
            return path
        if offline:
            raise InputError(f"The weights of {self.name} are not in the cache.")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            hub.download_url_to_file(url, str(path), path.stem.rpartition("-")[2], progress=False)
        except (OSError, RuntimeError) as error:
            raise EdgekitError(
                f"Cannot download {url}: {error}. Fetch it some other way, and convert that file "
                f"with `arch='{self.name}'`."
            ) from error
        return path


@dataclass(frozen=True)
class MobileDet:
    name: str = "edgekit/mobiledet_edgetpu"
    preprocess: PartialPreprocess = _FOR_SSDLITE
    gives: Literal["classes"] = "classes"
    boxes: str = "ssd"

    def build(self, classes: int | None, size: tuple[int, int], keys: list[str]) -> Any:
        need("torchvision", "vision")
        from edgekit_zoo.vision.pytorch.mobiledet import mobiledet

        return mobiledet(size)


#: ``build`` gives fresh weights, and its ``keys`` are those of the state dict that will follow.
Architecture = Timm | Torchvision | MobileDet


def architecture_named(name: str) -> Architecture:
    """Finds ``timm/NAME``, ``torchvision/NAME``, a zoo name, or a name that only one
    library has.
    """
    name = name.strip().lower()
    if (entry := catalog().get(name)) and "/" in entry.architecture:
        name = entry.hub_id or entry.architecture
    if name == MobileDet.name:
        return MobileDet()
    library, _, bare = name.rpartition("/")
    if not library:
        in_timm = need("timm", "vision").is_model(bare)
        if in_timm and bare in Torchvision.names():
            raise InputError(
                f"Both libraries have {bare}, and they prepare pictures differently. "
                f"Say `arch='timm/{bare}'` or `arch='torchvision/{bare}'`."
            )
        library = "torchvision" if bare in Torchvision.names() else "timm"
    if library == "timm":
        return Timm.named(bare)
    if library != "torchvision":
        raise InputError(f"{name} is not an architecture. Give timm/NAME or torchvision/NAME.")
    _check_known("torchvision", bare, Torchvision.names())
    return Torchvision(bare)


def _check_known(library: str, name: str, known: list[str]) -> None:
    if name not in known:
        near = difflib.get_close_matches(name, known, n=1)
        advice = f" Did you mean {library}/{near[0]}?" if near else ""
        raise InputError(f"{library} has no model {name!r} that edgekit reads.{advice}")
