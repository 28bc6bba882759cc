"""Videos for a tiny seeded SmolVLM2, against transformers' sampling and prompt."""

import av
import numpy as np
import pytest
from transformers.video_utils import VideoMetadata

import edgekit
from edgekit.vision.videos import sample_frames
from tests.support import tiny_idefics
from tests.support.tools import cli_json

FPS = 4


def write_video(path, seconds, rotation=0):
    """Each frame's top half has its number as its brightness."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libvpx" if path.suffix == ".webm" else "mpeg4", rate=FPS)
        stream.width, stream.height, stream.bit_rate = 64, 48, 10**6
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(seconds * FPS):
            pixels = np.full((48, 64, 3), 255, np.uint8)
            pixels[:24] = number * 8 % 248
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return tiny_idefics.save(tmp_path_factory.mktemp("smolvlm2"), video=True)


@pytest.fixture(scope="module")
def watcher(reference, tmp_path_factory):
    return edgekit.convert(
        reference[0], output=tmp_path_factory.mktemp("video"), quant="f32"
    ).bundle


@pytest.mark.parametrize(("name", "seconds"), [("a.mp4", 3), ("b.webm", 23), ("c.mkv", 70)])
def test_frames_and_prompt_are_those_of_transformers(reference, watcher, name, seconds, tmp_path):
    path, processor = write_video(tmp_path / name, seconds), reference[2]
    metadata = VideoMetadata(seconds * FPS, fps=FPS, duration=seconds)
    metadata.frames_indices = numbers = processor.video_processor.sample_frames(metadata)
    shown = [picture.getpixel((30, 8))[0] for picture in sample_frames(path, 64, 64).pictures]
    np.testing.assert_allclose(shown, numbers * 8 % 248, atol=3)

    video = processor.replace_video_token({"video_metadata": [metadata]}, 0)
    text = f"<|turn|>user: {video}What happens?<|end|>\n<|turn|>assistant:"
    reply = cli_json("run", watcher, "What happens?", "--video", path, "--max-tokens", 1)
    assert reply["prompt_token_ids"] == processor.tokenizer.encode(text)


def test_a_phones_upright_video_is_upright(tmp_path):
    [picture] = sample_frames(write_video(tmp_path / "a.mp4", 1, rotation=-90), 64, 64).pictures
    assert (
        picture.size == (48, 64)
        and picture.getpixel((40, 30))[0] < 9 < picture.getpixel((8, 30))[0]
    )


def test_a_long_video_gets_as_many_frames_as_fit(watcher, tmp_path):
    video = {"type": "video", "video": write_video(tmp_path / "a.mp4", 70).read_bytes()}
    reply = edgekit.load(watcher, context=400).generate([{"role": "user", "content": [video]}])
    assert 200 < len(reply.prompt_token_ids) < 400


def test_what_is_no_video_is_refused(watcher, tmp_path):
    whole = write_video(tmp_path / "a.mp4", 3).read_bytes()
    playlist = f"ffconcat version 1.0\nfile {tmp_path / 'a.mp4'}\n".encode()
    for given, cause in (
        (whole[:300], "damaged"),
        (playlist, "not MP4"),
        ("nope.mp4", "no video file"),
    ):
        with pytest.raises(edgekit.InputError, match=cause):
            edgekit.load(watcher).generate("What?", video=given)
