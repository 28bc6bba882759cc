"""What classifiers and segmenters share."""

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle.manifest import Manifest
from edgekit._engines.graph import Graph
from edgekit._errors import EdgekitError
from edgekit._vision.pictures import Picture
from edgekit._vision.scores import label_of
from edgekit._vision.tensor_model import TensorModel


class PictureModel(TensorModel):
    def __init__(self, manifest: Manifest, graph: Graph) -> None:
        super().__init__(manifest, graph)
        assert manifest.classes is not None
        self._classes = manifest.classes

    @property
    def labels(self) -> list[str]:
        return [label_of(index, self._classes) for index in range(self._classes.count)]

    def _output(self, image: Picture) -> Array:
        output = self.run(self.preprocess(image))[self._part.outputs[0].name]
        if not np.isfinite(output).all():
            raise EdgekitError("The model's output for this picture is not finite.")
        return output
