"""A video as the texts and pictures that SmolVLM2 was trained to read."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from PIL import Image

from edgekit.bundle.vision import Tiling
from edgekit.errors import InputError
from edgekit.vision.videos import ROUNDING_S, Video, sample_frames

_ONES = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen"),
    "nineteen",
)
_TENS = "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"
_TOKENS_AROUND_FRAME = 16


@dataclass(frozen=True)
class Frame:
    """A picture that is always one tile."""

    picture: Image.Image


def _in_words(number: int) -> str:
    if number < len(_ONES):
        return _ONES[number]
    tens, ones = divmod(number, 10)
    return _TENS[tens - 2] + (f"-{_ONES[ones]}" if ones else "")


def _whole(seconds: float) -> int:
    return int(seconds + ROUNDING_S)


def video_parts(video: Video, tiling: Tiling, tokens: int) -> list[dict[str, Any]]:
    """Returns the parts of a message that stand for a video, in about ``tokens`` at most."""
    if not tiling.video_frames:
        raise InputError("This model takes pictures and no video. smolvlm2-256m takes both.")
    most = min(
        tiling.video_frames, max(tokens // (tiling.tokens_per_tile + _TOKENS_AROUND_FRAME), 1)
    )
    frames = sample_frames(video, most, 4 * tiling.tile_size)
    count, length = _in_words(len(frames.pictures)), timedelta(seconds=_whole(frames.duration_s))
    text = f"You are provided the following series of {count} frames "
    text += f"from a {length} [H:MM:SS] video.\n"
    parts: list[dict[str, Any]] = []
    for picture, time_s in zip(frames.pictures, frames.times_s, strict=True):
        minutes, seconds = divmod(_whole(time_s), 60)
        text += f"\nFrame from {minutes:02}:{seconds:02}:"
        parts += [{"type": "text", "text": text}, {"type": "image", "image": Frame(picture)}]
        text = ""
    return [*parts, {"type": "text", "text": "\n\n"}]
