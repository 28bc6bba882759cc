"""The task ``classification``: a score for each class that a picture could belong to."""

from dataclasses import dataclass

from edgekit.bundle.manifest import Manifest, TaskName
from edgekit.engines.engine import Engine
from edgekit.errors import InputError
from edgekit.tasks.tensors import TensorModel, Tensors
from edgekit.vision.pictures import Picture
from edgekit.vision.scores import label_of


@dataclass(frozen=True)
class Prediction:
    index: int
    label: str
    score: float


class PictureModel(TensorModel):
    """What the models with classes share."""

    def __init__(self, manifest: Manifest, graph: Engine) -> None:
        super().__init__(manifest, graph)
        assert manifest.classes is not None
        self._classes = manifest.classes

    @property
    def labels(self) -> list[str]:
        return [label_of(index, self._classes) for index in range(self._classes.count)]


class Classifier(PictureModel):
    def predict(self, image: Picture, *, top_k: int | None = 5) -> list[Prediction]:
        """Returns the likeliest classes, best first. ``top_k=None`` gives all."""
        if top_k is not None and (not isinstance(top_k, int) or top_k < 1):
            raise InputError(f"top_k must be at least 1, not {top_k!r}.")
        found = self._predicted(
            self._opened(image)[0], top_k=top_k and min(int(top_k), self._classes.count)
        )
        return [Prediction(**each) for each in found["predictions"]]


class Classification(Tensors):
    name: TaskName = "classification"
    noun = "an image classifier"
    model_class: type[TensorModel] = Classifier
    run_options = frozenset({"top_k"})


TASK = Classification()
