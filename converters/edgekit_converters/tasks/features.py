"""A backbone's features. They run as plain tensors, and are judged by their direction."""

from collections.abc import Mapping

from edgekit.bundle.vision import Meaning
from edgekit_converters.tasks import GraphTask
from edgekit_converters.tasks.bars import BARS, Bar
from edgekit_converters.tasks.scoring.distance import Distance, FeatureDistance


class Features(GraphTask):
    @property
    def noun(self) -> str:
        return "a model of features"

    @property
    def bars(self) -> Mapping[str, Bar]:
        return BARS["features"]

    def distance(self, meaning: Meaning) -> Distance:
        return FeatureDistance()


TASK = Features()
