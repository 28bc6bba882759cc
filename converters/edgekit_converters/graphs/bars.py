"""The bars that a graph must pass. docs/vision.md lists them."""

from dataclasses import dataclass

from edgekit_converters.graphs.distance import Distance
from edgekit_converters.recipe import Recipe

# Repair measures on other samples than the gate does, so it leaves room.
_AIM = 0.6


@dataclass(frozen=True)
class Bars:
    max_kl: float | None
    min_agreement: float | None
    max_error: float | None

    def hold(self, distance: Distance) -> bool:
        kl, agreement, error = distance.figures.values()
        return (
            error is not None
            and (self.max_error is None or error <= self.max_error)
            and (self.max_kl is None or (kl or 0) <= self.max_kl)
            and (self.min_agreement is None or (agreement or 0) >= self.min_agreement)
        )

    @property
    def aim(self) -> "Bars":
        kl, agreement, error = self.max_kl, self.min_agreement, self.max_error
        return Bars(
            None if kl is None else kl * _AIM,
            None if agreement is None else 1 - (1 - agreement) * _AIM,
            None if error is None else error * _AIM**0.5,  # KL grows with its square.
        )


WITH_CLASSES = {
    "f32": Bars(1e-5, 0.97, 0.001),
    "f16": Bars(0.001, 0.90, 0.05),
    "w8": Bars(0.02, 0.75, 0.20),
    "w4": Bars(0.05, 0.75, 0.30),
    "w8a8": Bars(0.02, 0.85, 0.20),
    "w8a16": Bars(0.01, 0.88, 0.15),
}
#: The relative error of other outputs.
WITHOUT_CLASSES = {"f32": 0.001, "f16": 0.01, "w8": 0.05, "w4": 0.10, "w8a8": 0.10, "w8a16": 0.05}
#: Random weights magnify rounding. An output that ignores its input has 1.
RANDOM_WEIGHTS = 0.8


def bars_for(quant: str, recipe: Recipe, *, has_classes: bool) -> Bars:
    default = WITH_CLASSES[quant] if has_classes else Bars(None, None, WITHOUT_CLASSES[quant])
    if not has_classes:
        recipe.refuse({"max_kl", "min_agreement"}, "a model without classes. Use --max-error")
    if recipe.random_weights and quant != "f32":
        default = Bars(None, None, RANDOM_WEIGHTS)
    given = {key: getattr(recipe, key) for key in vars(default)}
    return Bars(**vars(default) | {key: bar for key, bar in given.items() if bar is not None})
