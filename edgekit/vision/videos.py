"""A few frames of a video file, evenly spread over its length."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from PIL import Image

from edgekit.common.plugins import need
from edgekit.errors import InputError

Video: TypeAlias = str | os.PathLike[str] | bytes

#: Twice 8K.
MAX_FRAME_PIXELS = 1 << 26
#: A playlist is a "video" too, and would have FFmpeg open whatever files and hosts it names.
_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,flv,ogg,gif", "protocol_whitelist": "none"}
_SKIPPED_S = 1


@dataclass(frozen=True)
class Frames:
    pictures: list[Image.Image]
    times_s: list[float]
    duration_s: float


def sample_frames(video: Video, most: int, longest_side: int) -> Frames:
    """Takes one frame for each second, or ``most`` of a longer video. None is over the side."""
    av = need("av", "video")
    if not isinstance(video, str | os.PathLike | bytes):
        raise InputError(f"A video is a path or bytes, not {type(video).__name__}.")
    name = "The video" if isinstance(video, bytes) else os.fspath(video)
    try:
        with _opened(video) as file, av.open(file, container_options=_OPTIONS) as container:
            if not container.streams.video:
                raise InputError(f"{name} has no pictures.")
            return _sampled(container, most, longest_side, name)
    except av.FFmpegError as error:
        raise InputError(
            f"{name} is damaged, or is not MP4, MOV, WebM, MKV, AVI or GIF: {error.strerror}."
        ) from error


def _opened(video: Video) -> BinaryIO:
    if isinstance(video, bytes):
        return io.BytesIO(video)
    if not Path(video).is_file():
        raise InputError(f"There is no video file {os.fspath(video)}.")
    return Path(video).open("rb")


def _sampled(container: Any, most: int, longest_side: int, name: str) -> Frames:
    stream = container.streams.video[0]
    if stream.width * stream.height > MAX_FRAME_PIXELS:
        raise InputError(f"{name} has frames of more than {MAX_FRAME_PIXELS:,} pixels.")
    # A browser's recording states no length, so the packets' own times are read.
    stamps = sorted(packet.pts for packet in container.demux(stream) if packet.pts is not None)
    if not stamps:
        raise InputError(f"{name} has no frames.")
    times_s = (np.array(stamps) - stamps[0]) * float(stream.time_base)
    duration_s = float(times_s[-1] * len(stamps) / max(len(stamps) - 1, 1)) + 1e-6
    first, last = 0, len(stamps) - 1
    if duration_s - 2 * _SKIPPED_S > most:  # Its ends are often a fade or a shaking hand.
        first, last = np.searchsorted(times_s, [_SKIPPED_S, duration_s - _SKIPPED_S - 1e-3]).clip(
            0, last
        )
    chosen = np.unique(np.linspace(first, last, min(max(round(duration_s), 1), most), dtype=int))
    pictures = []
    for index in chosen:
        container.seek(stamps[index], stream=stream)
        later = (f for f in container.decode(stream) if f.pts is None or f.pts >= stamps[index])
        if (frame := next(later, None)) is None:
            raise InputError(f"{name} is damaged at {times_s[index]:.1f} s.")
        picture = frame.to_image()
        picture.thumbnail((longest_side, longest_side), Image.Resampling.LANCZOS)
        pictures.append(picture.rotate(frame.rotation, expand=True))
    return Frames(pictures, times_s[chosen].tolist(), duration_s)
