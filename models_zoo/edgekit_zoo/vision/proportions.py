"""An input that has each picture's own proportions needs a graph with an open height and width."""

from collections.abc import Sequence

from edgekit.bundle.vision import Preprocess
from edgekit.errors import InputError
from edgekit_zoo.vision.open_sizes import OpenSize, OpenSizes


def open_sides(recipe: Preprocess, input_name: str) -> OpenSizes:
    """Returns the sizes of a picture's input that follow the picture."""
    if not recipe.is_proportional:
        return {}
    sides = enumerate(("height", "width"), 2 if recipe.layout == "nchw" else 1)
    return {input_name: {axis: OpenSize(name) for axis, name in sides}}


def check_sides_are_open(recipe: Preprocess, shape: Sequence[int | None]) -> None:
    """``shape`` is that of the input in a graph's file, with ``None`` where it is open."""
    sides = [shape[axis] for axis in open_sides(recipe, "").get("", ())] if shape else []
    if any(sides):
        height, width = (side or recipe.size[0] for side in sides)
        raise fixed_size_error(recipe, "its file was exported for one size", (height, width))


def fixed_size_error(
    recipe: Preprocess, cause: str, size: tuple[int, int] | None = None
) -> InputError:
    """Says that pictures cannot keep their proportions, and how to state one size for all."""
    short = recipe.size[0]
    height, width = size or (short, short * 4 // 3)
    mean, std = (",".join(f"{value:g}" for value in vs) for vs in (recipe.mean, recipe.std))
    stated = f"size={height}x{width} filter={recipe.filter} mean={mean} std={std}"
    return InputError(
        f"This model takes each picture in its own proportions, and {cause}. State a height and "
        f"a width in the proportions of your pictures, as in `preprocess='{stated}'`. Pictures "
        "of other proportions are then stretched, which spoils their results."
    )
