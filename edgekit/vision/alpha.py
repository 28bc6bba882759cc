"""Carrying a picture's transparency past a model that knows only colours.

Kotlin's ``Alpha.kt`` does the same.
"""

import numpy as np
from PIL import Image

#: How far the visible colours are spread, in pixels. A model feels little from further away.
_SPREAD = 16


def without_alpha(picture: Image.Image) -> Image.Image:
    """Returns the colours of an RGBA picture, with the visible ones spread under the clear parts.

    A clear pixel's own colour is arbitrary, and a model would blur it into a fringe.
    """
    colours, is_known = np.array(picture.convert("RGB")), np.asarray(picture.getchannel("A")) > 0
    colours[~is_known] = 255
    for _ in range(_SPREAD):
        for values, known in ((colours, is_known), (colours.swapaxes(0, 1), is_known.T)):
            for source, target in ((np.s_[:-1], np.s_[1:]), (np.s_[1:], np.s_[:-1])):
                reached = np.nonzero(known[source] & ~known[target])
                values[target][reached], known[target][reached] = values[source][reached], True
    return Image.fromarray(colours)


def with_alpha_of(picture: Image.Image, made: Image.Image) -> Image.Image:
    """Gives a result the alpha channel of the picture that it was made from, scaled to fit."""
    made.putalpha(picture.getchannel("A").resize(made.size, Image.Resampling.BICUBIC))
    return made
