"""The task ``image-to-image``: a picture from a picture, such as a larger or a cleaner one."""

from contextlib import suppress

import numpy as np
from PIL import Image

from edgekit.binding.frames import Frame, frame_of
from edgekit.binding.vision import GraphModel
from edgekit.bundle.folder import Bundle
from edgekit.bundle.manifest import Part, Port
from edgekit.bundle.vision import Meaning
from edgekit.common.arrays import Array
from edgekit.engines.engine import Engine, open_engine
from edgekit.errors import EdgekitError
from edgekit.files.schema import changed
from edgekit.llm.options import LoadOptions
from edgekit.tasks import Run
from edgekit.tasks.tensors import TensorModel, Tensors
from edgekit.vision.pictures import Picture, open_with_alpha, room_for

#: A part with this file has its graph once more, for a tile of any smaller height and width.
SMALL_GRAPH = "small.onnx"


def small_part(part: Part) -> Part:
    """Returns the part with ``SMALL_GRAPH`` as the file that its runtime opens."""
    return changed(part, files=[SMALL_GRAPH, *part.files])


def processed(picture: Image.Image, run: Run, meaning: Meaning, port: Port) -> Image.Image:
    """Returns what a graph without a bundle makes of an RGB picture, in whole tiles."""
    assert meaning.preprocess and meaning.picture_output
    shape, scale = meaning.preprocess.input_shape, meaning.picture_output.scale

    def compute(tile: Array) -> list[Array] | None:
        is_whole = list(tile.shape) == shape
        return list(run({port.name: tile.astype(port.dtype)}).values()) if is_whole else None

    made = room_for((scale * picture.width, scale * picture.height), 3)
    GraphModel.without_graph(ImageToImage.name, port.dtype, **vars(meaning)).run(
        "predict",
        {"format": "rgb"},
        frame=frame_of(np.asarray(picture)),
        output=made,
        compute=compute,
        on_warning=lambda _: None,
    )
    return Image.fromarray(made)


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
        frame = image if isinstance(image, Frame) else frame_of(np.asarray(open_with_alpha(image)))
        (width, height), form = frame.size, "rgba" if frame.format in ("rgba", "bgra") else "rgb"
        made = room_for((self.scale * width, self.scale * height), len(form))
        is_transparent = self._predicted(frame, made, format=form)["is_transparent"]
        return Image.fromarray(made if is_transparent else made[..., :3])

    def _outputs_for(self, floats: Array) -> list[Array] | None:
        assert self._recipe
        if list(floats.shape) == self._recipe.input_shape:
            return super()._outputs_for(floats)
        if self._small_graph:
            tile = floats.astype(self._part.inputs[0].dtype, copy=False)
            with suppress(EdgekitError):  # A model with strides takes only some sizes.
                return list(self._small_graph.compute({self._first: tile}).values())
        return None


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
