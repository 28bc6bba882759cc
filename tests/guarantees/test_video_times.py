"""A model sees the frames and the duration that a player shows. All samples are model-written."""

import re
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import edgekit
from edgekit.vision.videos import sample_frames
from tests.support import tiny_idefics

MS = Fraction(1, 1000)
#: Three busy seconds, and then a frame each second.
BURST = [*range(0, 3000, 40), *range(3000, 12_000, 1000)]
#: A screen's recording, which stands still for seconds and to its end.
STILL = [0, 40, 80, 4000, 4040, 7000]


def level(time_ms):
    """A frame's brightness tells the second in which it starts."""
    return 10 + time_ms // 1000 * 20


def write(path, starts_ms, end_ms=12_000, *, offset_ms=0, sound_ms=0, codec="libx264", **options):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=25, options={"g": "30", **options})
        stream.width, stream.height, stream.codec_context.time_base = 64, 48, MS
        sound = container.add_stream("aac", rate=8000, layout="mono") if sound_ms else None
        packets, lengths = [], dict(zip(starts_ms, np.diff([*starts_ms, end_ms]), strict=True))
        for start in starts_ms:
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), level(start), np.uint8))
            frame.pts, frame.time_base = start + offset_ms, MS
            packets += stream.encode(frame)
        for packet in [*packets, *stream.encode()]:
            packet.duration = int(lengths[packet.pts - offset_ms])
            container.mux(packet)
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8 * sound_ms), "f4"), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*sound.encode(silence), *sound.encode()])
    return path


def assert_shown(path, starts_ms, seconds=12):
    frames = sample_frames(path, 64, 64)
    assert frames.duration_s == pytest.approx(seconds, abs=0.15)
    assert [int(time_s + 1e-3) for time_s in frames.times_s] == list(range(seconds))
    on_screen = [max(s for s in starts_ms if s <= 1000 * time_s + 1) for time_s in frames.times_s]
    seen = [picture.getpixel((9, 9))[0] for picture in frames.pictures]
    assert seen == pytest.approx(list(map(level, on_screen)), abs=4)


@pytest.mark.parametrize("starts_ms", [BURST, STILL], ids=["burst", "still"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("a.mov", {"bf": "0"}),
        ("a.mkv", {"offset_ms": 5000}),
        ("a.webm", {"codec": "libvpx"}),
    ],
)
def test_an_uneven_rate_gives_a_frame_for_each_second(starts_ms, name, options, tmp_path):
    assert_shown(write(tmp_path / name, starts_ms, **options), starts_ms)


@pytest.mark.parametrize("name", ["a.ts", "a.flv", "a.mp4"])
def test_a_late_first_stamp_is_the_start(name, tmp_path):
    starts_ms = list(range(0, 12_000, 40))
    assert_shown(write(tmp_path / name, starts_ms, offset_ms=7000), starts_ms)


def test_frames_that_were_trimmed_away_are_not_seen(tmp_path):
    frames = sample_frames(write(tmp_path / "a.mp4", range(0, 12_000, 40), offset_ms=-1000), 64, 64)
    assert frames.duration_s == pytest.approx(11)
    assert frames.pictures[0].getpixel((9, 9))[0] == pytest.approx(level(1000), abs=4)


def test_the_last_frame_stays_while_the_sound_goes_on(tmp_path):
    starts_ms = list(range(0, 5000, 40))
    assert_shown(write(tmp_path / "a.mp4", starts_ms, 5000, sound_ms=12_000), starts_ms)


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp", "a.avif"])
def test_an_animated_picture_is_a_video(name, tmp_path):
    starts_ms = [0, 1000, 4000, 5000, 7000]
    first, *others = (Image.new("RGB", (64, 48), (level(start),) * 3) for start in starts_ms)
    lengths = np.diff([*starts_ms, 12_000]).tolist()
    first.save(tmp_path / name, save_all=True, append_images=others, duration=lengths)
    assert_shown(tmp_path / name, starts_ms)


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_a_frame_is_turned_and_mirrored_as_on_the_screen(degrees, is_mirrored, tmp_path):
    stored = Image.new("RGB", (64, 48))
    stored.paste("white", (0, 0, 32, 16))
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=1, width=64, height=48)
        stream.set_display_rotation(degrees, hflip=is_mirrored)
        container.mux([*stream.encode(av.VideoFrame.from_image(stored)), *stream.encode()])
    shown = np.asarray(stored.rotate(degrees, expand=True))[:, :: -1 if is_mirrored else 1]
    [picture] = sample_frames(tmp_path / "a.mp4", 64, 64).pictures
    assert np.array_equal(np.asarray(picture) > 127, shown > 127)


def test_the_prompt_has_each_second_and_the_whole_duration(tmp_path):
    source, _, processor = tiny_idefics.save(tmp_path / "source", video=True)
    model = edgekit.load(edgekit.convert(source, output=tmp_path / "b", quant="f32"))
    reply = model.generate("What?", video=write(tmp_path / "a.mp4", BURST), max_tokens=1)
    prompt = processor.tokenizer.decode(reply.prompt_token_ids)
    assert "twelve frames from a 0:00:12" in prompt
    assert re.findall(r"Frame from 00:(\d\d)", prompt) == [f"{n:02}" for n in range(12)]
