"""A few frames of a video file, as a player shows them at evenly spread times."""

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np
from PIL import Image, ImageSequence

from edgekit.common.arrays import Array
from edgekit.common.plugins import need
from edgekit.errors import InputError
from edgekit.vision.pictures import is_animation, open_picture, opened_file

Video: TypeAlias = str | os.PathLike[str] | bytes

#: Twice 8K.
MAX_FRAME_PIXELS = 1 << 26
#: A playlist is a "video" too, and would have FFmpeg open whatever files and hosts it names.
_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,flv,ogg,gif", "protocol_whitelist": "none"}
_SKIPPED_S = 1
#: Frames that come unevenly are looked at on a screen of this rate.
_SCREEN_HZ = 30
#: Some containers count time in milliseconds.
ROUNDING_S = 1e-3
#: Sound that starts or ends nearer than this to the pictures differs only by its codec's padding.
_PADDING_S = 0.25
#: Browsers show an animation's frame for the second time, if it asks for at most the first.
_TOO_SHORT_MS, _USUAL_MS = 10, 100


@dataclass(frozen=True)
class Frames:
    pictures: list[Image.Image]
    times_s: list[float]
    duration_s: float


class _Packet(NamedTuple):
    """One coded frame. Its times are in the stream's own unit."""

    start: int
    length: int
    is_keyframe: bool
    #: A video that was trimmed without coding it again keeps frames that are never shown.
    is_shown: bool


def sample_frames(video: Video, most: int, longest_side: int) -> Frames:
    """Takes one frame for each second, or ``most`` of a longer video. None is over the side."""
    if not isinstance(video, str | os.PathLike | bytes):
        raise InputError(f"A video is a path or bytes, not {type(video).__name__}.")
    name = "The video" if isinstance(video, bytes) else os.fspath(video)
    source = video if isinstance(video, bytes) else Path(video).expanduser()
    if isinstance(source, Path) and not source.is_file():
        raise InputError(f"There is no video file {name}.")
    if is_animation(source):
        return _of_animation(source, most, longest_side, name)
    av = need("av", "video")
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            return _of_film(file, most, longest_side, name)
    except av.FFmpegError as error:
        raise InputError(
            f"{name} is damaged, or is not MP4, MOV, WebM, MKV, AVI or an animated picture: "
            f"{error.strerror}."
        ) from error


def _moments(starts_s: Array, duration_s: float, most: int) -> tuple[list[float], list[int]]:
    """Returns the times to look at, and the number of the frame that is on the screen at each.

    With an even rate, they are the frames that transformers takes.
    """
    count = len(starts_s)
    unevenness = np.abs(starts_s * count / duration_s - np.arange(count)).max()
    is_even = unevenness < 0.5 and count >= round(duration_s)
    ticks = count if is_even else max(round(duration_s * _SCREEN_HZ), 1)
    rate_hz, first, last = ticks / duration_s, 0, ticks - 1
    if duration_s - 2 * _SKIPPED_S > most + ROUNDING_S:  # A video's ends often fade or shake.
        ends_s = np.array([_SKIPPED_S, duration_s - _SKIPPED_S]) + ROUNDING_S
        first, last = np.minimum((ends_s * rate_hz).astype(int), last)
    chosen = np.unique(np.linspace(first, last, min(max(round(duration_s), 1), most), dtype=int))
    if is_even:
        return starts_s[chosen].tolist(), chosen.tolist()
    times_s = chosen / rate_hz
    shown = np.searchsorted(starts_s, times_s + ROUNDING_S, "right") - 1
    return times_s.tolist(), shown.clip(0).tolist()


def _check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise InputError(f"{name} has frames of more than {MAX_FRAME_PIXELS:,} pixels.")


def _reduced(picture: Image.Image, longest_side: int) -> Image.Image:
    picture.thumbnail((longest_side, longest_side), Image.Resampling.LANCZOS)
    return picture


def _of_animation(video: Path | bytes, most: int, longest_side: int, name: str) -> Frames:
    with opened_file(video) as (image, _):
        # An animated PNG may start with a picture for the programs that cannot play it.
        first, lengths_ms = int(image.info.get("default_image", False)), []
        for frame in ImageSequence.Iterator(image):
            _check_size(*frame.size, name)
            frame.load()
            length_ms = frame.info.get("duration", 0)
            lengths_ms.append(length_ms if length_ms > _TOO_SHORT_MS else _USUAL_MS)
    *starts_s, duration_s = np.cumsum([0, *lengths_ms[first:]]) / 1000
    times_s, numbers = _moments(np.array(starts_s), duration_s, most)
    pictures = []
    with opened_file(video) as (image, stripped):
        image.info.update(stripped.read_info() if stripped else {})
        for number in numbers:
            image.seek(first + number)
            pictures.append(_reduced(open_picture(image), longest_side))
    return Frames(pictures, times_s, float(duration_s))


def _of_film(file: BinaryIO, most: int, longest_side: int, name: str) -> Frames:
    """Reads the file twice: for the times of all frames, and then for the chosen frames."""
    with _container(file) as container:
        if (stream := container.streams.best("video")) is None:
            raise InputError(f"{name} has no pictures.")
        _check_size(stream.width, stream.height, name)
        packets, sound_s = _packets_of(container, stream)
        if not (shown := sorted(packet for packet in packets if packet.is_shown)):
            raise InputError(f"{name} has no frames.")
        starts_s = np.array([packet.start for packet in shown]) * float(stream.time_base)
        begin_s, end_s = starts_s[0], _end_of(shown) * float(stream.time_base)
    if sound_s:  # A player holds the first and the last frame while there is only sound.
        begin_s = sound_s[0] if sound_s[0] < begin_s - _PADDING_S else begin_s
        end_s = sound_s[1] if sound_s[1] > end_s + _PADDING_S else end_s
    duration_s = float(end_s - begin_s)
    times_s, numbers = _moments(starts_s - begin_s, duration_s, most)
    wanted, pictures = [shown[number].start for number in numbers], list[Image.Image]()
    with _container(file) as container:
        for frame in _decoded(container, _needed(packets, wanted)):
            while wanted and (frame.pts is None or frame.pts >= wanted[0]):
                pictures.append(_upright(_reduced(frame.to_image(), longest_side), frame))
                del wanted[0]
    if wanted:
        raise InputError(f"{name} is damaged at {times_s[len(pictures)]:.1f} s.")
    return Frames(pictures, times_s, duration_s)


def _container(file: BinaryIO) -> Any:
    file.seek(0)
    return need("av", "video").open(file, container_options=_OPTIONS, metadata_errors="replace")


def _timed(container: Any, *streams: Any) -> Iterator[Any]:
    return (packet for packet in container.demux(*streams) if packet.pts is not None)


def _packets_of(container: Any, stream: Any) -> tuple[list[_Packet], tuple[float, float] | None]:
    """Returns the frames in the file's order, and when its sound begins and ends.

    A browser's recording states no length, so the packets' own times are read.
    """
    packets, begin_s, end_s = [], np.inf, -np.inf
    for packet in _timed(container, stream, *container.streams.audio):
        start, length, is_shown = packet.pts, packet.duration or 0, not packet.is_discard
        if packet.stream.index == stream.index:
            packets.append(_Packet(start, length, packet.is_keyframe, is_shown))
        elif is_shown:
            begin_s = min(begin_s, float(start * packet.time_base))
            end_s = max(end_s, float((start + length) * packet.time_base))
    return packets, (begin_s, end_s) if begin_s < end_s else None


def _end_of(shown: list[_Packet]) -> float:
    """Returns when the last frame leaves the screen."""
    last = shown[-1]
    mean_length = (last.start - shown[0].start) / max(len(shown) - 1, 1)
    return last.start + (last.length or mean_length or 1)


def _needed(packets: list[_Packet], wanted: list[int]) -> Array:
    """Marks the packets to decode: those from a keyframe up to each frame that is wanted."""
    starts = np.array([packet.start for packet in packets])
    keyframes = np.flatnonzero([packet.is_keyframe for packet in packets])
    needed = np.zeros(len(packets), bool)
    for start in wanted:
        last = np.flatnonzero(starts == start)[0]
        before = keyframes[(keyframes <= last) & (starts[keyframes] <= start)]
        needed[before.max(initial=0) : last + 1] = True
    return needed


def _decoded(container: Any, needed: Array) -> Iterator[Any]:
    """Yields the frames of these packets. Seeking would miss the keyframe in some containers."""
    stream = container.streams.best("video")
    next_is_needed = np.append(needed[1:], False)
    for packet, now, later in zip(_timed(container, stream), needed, next_is_needed, strict=False):
        if now:
            yield from stream.decode(packet)
        if now and not later:
            yield from stream.decode(None)
            stream.codec_context.flush_buffers()


def _upright(picture: Image.Image, frame: Any) -> Image.Image:
    """Turns and mirrors a frame's picture as its display matrix says."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return picture
    (a, b, _), (c, d, _), _ = np.frombuffer(matrix, np.int32).reshape(3, 3).tolist()
    if a * d < b * c:
        picture = picture.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    return picture.rotate(frame.rotation, expand=True)
