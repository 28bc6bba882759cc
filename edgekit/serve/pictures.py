"""The pictures of a chat request, from ``data:`` URLs to the files that they hold."""

import base64
import re
from typing import Any

from edgekit.errors import InputError
from edgekit.vision.pictures import pixels_to_decode

#: A few kilobytes can hold a picture of any size, so these limits come before any decoding.
MAX_PICTURES, MAX_DECODED_PIXELS = 32, 64_000_000

_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)


def take_pictures(messages: Any) -> list[bytes]:
    """Turns each part ``image_url`` into a bare part ``image``, and returns the files in order.

    Messages of another shape are left for the runtime to refuse.
    """
    contents = (m.get("content") for m in _listed(messages) if isinstance(m, dict))
    parts = [part for content in contents for part in _listed(content) if isinstance(part, dict)]
    if any(part.get("type") == "image" for part in parts):
        raise InputError("A picture is a part of the type image_url, and not image.")
    parts = [part for part in parts if part.get("type") == "image_url"]
    if len(parts) > MAX_PICTURES:
        raise InputError(f"A request may have {MAX_PICTURES} pictures.")
    files = [_file_in(part.pop("image_url", None)) for part in parts]
    for part in parts:
        part["type"] = "image"
    return files


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _file_in(image_url: Any) -> bytes:
    url = image_url.get("url") if isinstance(image_url, dict) else None
    if not isinstance(url, str):
        raise InputError('An image_url must look like {"url": "data:image/png;base64,…"}.')
    if not (start := _DATA_URL.match(url)):
        raise InputError("A picture must be a base64 data: URL. This server fetches nothing.")
    try:
        content = base64.b64decode(url[start.end() :])
    except ValueError as error:
        raise InputError(f"A picture is not valid base64: {error}.") from error
    if pixels_to_decode(content) > MAX_DECODED_PIXELS:
        raise InputError(
            f"A picture may have {MAX_DECODED_PIXELS // 10**6} million pixels, unless it is a "
            "baseline JPEG. Scale it down."
        )
    return content
