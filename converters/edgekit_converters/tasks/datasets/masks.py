"""Reading a segmenter's right answers: pictures whose pixels are the numbers of classes."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from edgekit.bundle.vision import Classes
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.vision.pictures import open_as_stored

_IGNORED = _WHITE = 255


def mask_reader(
    paths: Sequence[Path], classes: Classes
) -> Callable[[Path, tuple[int, int]], Array]:
    """Returns a function that reads one of these masks, for a picture of a width and a height.

    White is the object only if no mask of the set has another value. Otherwise it is ignored.
    """
    count, seen = max(classes.count, 2), set[int]()
    for path in paths:
        seen.update(np.unique(_numbers_in(path, count)).tolist())
        if seen - {0, _WHITE}:
            break
    is_black_and_white = seen - {0} == {_WHITE} and count <= _WHITE
    if is_black_and_white and count > 2:
        raise InputError(
            f"The masks, such as {paths[0]}, are black and white, and the model has {count} "
            "classes, so it is not known which one white is. Give each pixel its class's number."
        )

    def read(path: Path, size: tuple[int, int]) -> Array:
        mask = _numbers_in(path, count)
        if mask.shape != size[::-1]:
            raise InputError(f"{path} is not of its picture's size, {size[0]} x {size[1]}.")
        return mask // _WHITE if is_black_and_white else mask

    return read


def _numbers_in(path: Path, count: int) -> Array:
    image = open_as_stored(path)
    if len(image.getbands()) > 1:
        raise InputError(f"{path} is in colour. A mask's pixels are the numbers of classes.")
    if image.format == "JPEG":
        raise InputError(f"{path} is a JPEG, which blurs the numbers of classes. Masks are PNGs.")
    values = np.asarray(image.convert("L") if _has_palette_of_numbers(image, count) else image)
    if (strange := values[~np.isin(values, [*range(count), _IGNORED])]).size:
        raise InputError(f"{path} has the value {strange[0]}, which is not a class of the model.")
    return values.astype(np.int64)


def _has_palette_of_numbers(image: Image.Image, count: int) -> bool:
    """Says whether a grey mask was given a palette, as programs that shrink PNGs do.

    The places in such a palette are arbitrary. In any other, they are the classes.
    """
    if image.mode != "P":
        return False
    used = np.unique(np.asarray(image))
    colours = np.array([*(image.getpalette() or ()), *[0] * 768]).reshape(-1, 3)[used]
    levels = set(colours[:, 0].tolist())
    is_grey = bool((colours == colours[:, :1]).all()) and len(levels) == len(used)
    # Among many classes, black and white alone are more likely two of their colours.
    are_colours = count > 2 and levels <= {0, _WHITE}
    return is_grey and not are_colours and levels <= {*range(count), _IGNORED}
