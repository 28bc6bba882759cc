"""The task ``image-to-image``: a picture from a picture, such as a larger or a cleaner one."""

from contextlib import suppress
from dataclasses import replace

from PIL import Image

from edgekit.bundle.folder import Bundle
from edgekit.bundle.manifest import Part, Port
from edgekit.bundle.vision import Meaning
from edgekit.common.arrays import Array
from edgekit.engines.engine import Engine, open_engine
from edgekit.errors import EdgekitError, warn
from edgekit.files.schema import changed
from edgekit.llm.options import LoadOptions
from edgekit.tasks import Run
from edgekit.tasks.tensors import TensorModel, Tensors, finite
from edgekit.vision.alpha import with_alpha_of, without_alpha
from edgekit.vision.mosaic import in_tiles
from edgekit.vision.pictures import Picture, open_with_alpha

#: A part with this file has its graph once more, for a tile of any smaller height and width.
SMALL_GRAPH = "small.onnx"


def small_part(part: Part) -> Part:
    """Returns the part with ``SMALL_GRAPH`` as the file that its runtime opens."""
    return changed(part, files=[SMALL_GRAPH, *part.files])


def processed(picture: Image.Image, run: Run, meaning: Meaning, port: Port) -> Image.Image:
    def compute(tile: Array) -> Array:
        return next(iter(finite(run({port.name: tile})).values()))

    assert meaning.preprocess and meaning.picture_output
    return in_tiles(picture, compute, meaning.preprocess, meaning.picture_output, port.dtype)


class ImageModel(TensorModel):
    _small_graph: Engine | None = None

    @property
    def scale(self) -> int:
        """How many times as wide and as high the result is."""
        assert self._manifest.picture_output
        return self._manifest.picture_output.scale

    def predict(self, image: Picture) -> Image.Image:
        """Returns an upright picture, from one of any size.

        The result is RGB, or RGBA if the given picture has transparent parts.
        """
        picture = open_with_alpha(image)
        if picture.mode == "RGB":
            return self._made_from(picture)
        return with_alpha_of(picture, self._made_from(without_alpha(picture)))

    def _made_from(self, picture: Image.Image) -> Image.Image:
        meaning, port = self._manifest.meaning, self._part.inputs[0]
        assert meaning.preprocess and meaning.picture_output
        height, width = meaning.preprocess.size
        size = min(height, picture.height), min(width, picture.width)
        if self._small_graph and size != (height, width):
            smaller = replace(meaning, preprocess=changed(meaning.preprocess, size=size))
            with self._lock, suppress(EdgekitError):  # A model with strides takes only some sizes.
                return processed(picture, self._small_graph.compute, smaller, port)
        if min(size) < (least := 2 * meaning.picture_output.margin):
            warn(
                f"This bundle cannot run on a side of under {least} pixels by itself, so the "
                "picture is mirrored to fill a tile. The result is near the source's, not equal."
            )
        return processed(picture, self.run, meaning, port)


class ImageToImage(Tensors):
    name = "image-to-image"
    noun = "a model from picture to picture"
    model_class = ImageModel
    run_options = frozenset({"output"})

    def load(self, bundle: Bundle, threads: int, options: LoadOptions) -> TensorModel:
        model, part = super().load(bundle, threads, options), bundle.manifest.parts[0]
        assert isinstance(model, ImageModel)
        if SMALL_GRAPH in part.files:
            model._small_graph = open_engine(bundle.folder, small_part(part), threads=threads)
        return model


TASK = ImageToImage()
