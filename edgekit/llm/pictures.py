"""The pictures and videos of a prompt, as the pixels that the runtime takes beside the messages."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from edgekit.binding import frames
from edgekit.bundle.vision import Tiling
from edgekit.errors import InputError
from edgekit.llm.video_parts import Frame, video_parts
from edgekit.vision.pictures import open_picture

#: A prompt's pictures are all held at once. Past this many pixels they are kept only at the size
#: that the model sees.
_MOST_WHOLE_PIXELS = 64_000_000


def lift_pictures(
    messages: Sequence[Any], images: Sequence[Any], video: Any, tiling: Tiling, context: int
) -> tuple[list[Any], list[Any]]:
    """Returns the messages with bare parts ``{"type": "image"}``, and the picture for each.

    ``images`` fill the parts that name no picture. Without such parts, they go before the text of
    the last user message. ``video`` goes before the text of the last message. Whatever is not a
    well-formed part is left for the runtime to refuse.
    """
    messages = list(messages)
    if video is not None:
        messages[-1] = _opening_with(messages[-1], [{"type": "video", "video": video}])
    parts = [part for message in messages for part in _parts_of(message)]
    empty = sum(_is_part(part, "image") and part.get("image") is None for part in parts)
    users = [
        n for n, m in enumerate(messages) if isinstance(m, Mapping) and m.get("role") == "user"
    ]
    if images and users and not empty:
        places = [{"type": "image"}] * len(images)
        messages[users[-1]] = _opening_with(messages[users[-1]], places)
    elif empty != len(images):
        raise InputError(f"The messages leave {empty} places for {len(images)} images.")

    # The videos may take three quarters of the context between them.
    video_tokens = context * 3 // 4 // max(sum(_is_part(part, "video") for part in parts), 1)
    spare, pictures = iter(images), []

    def lifted(part: Any) -> list[Any]:
        if _is_part(part, "video") and part.get("video") is not None:
            return [q for p in video_parts(part["video"], tiling, video_tokens) for q in lifted(p)]
        if not _is_part(part, "image"):
            return [part]
        picture = next(spare) if part.get("image") is None else part["image"]
        is_frame = isinstance(picture, Frame)
        pictures.append(picture.picture if is_frame else picture)
        others = {key: value for key, value in part.items() if key != "image"}
        return [others | {"tiles": 1} if is_frame else others]

    bare = [
        {**m, "content": [q for p in _parts_of(m) for q in lifted(p)]} if _parts_of(m) else m
        for m in messages
    ]
    return bare, pictures


def decoded(pictures: Iterable[Any], tiling: Tiling, tiles: object) -> list[frames.Frame]:
    """Returns the pixels of each. ``tiles`` is the request's, unchecked."""
    side = (tiles if isinstance(tiles, int) and tiles > 0 else tiling.tiles) * tiling.tile_size
    opened, pixels = [], 0
    for picture in pictures:
        if isinstance(picture, frames.Frame):
            opened.append(picture)
            continue
        image = open_picture(picture, side)
        if (pixels := pixels + image.width * image.height) > _MOST_WHOLE_PIXELS:
            image.thumbnail((side, side))
        opened.append(frames.frame_of(np.asarray(image)))
    return opened


def _is_part(part: Any, kind: str) -> bool:
    return isinstance(part, Mapping) and part.get("type") == kind


def _parts_of(message: Any) -> list[Any]:
    content = message.get("content") if isinstance(message, Mapping) else None
    return content if isinstance(content, list) else []


def _opening_with(message: Any, parts: list[Any]) -> Any:
    content = message.get("content") if isinstance(message, Mapping) else None
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    if not isinstance(content, list):
        raise InputError('A message must look like {"role": "user", "content": "…"}.')
    return {**message, "content": [*parts, *content]}
