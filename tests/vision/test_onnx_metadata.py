"""An ONNX file's metadata loses the folders of local paths, and nothing else."""

from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgekit import InputError
from edgekit_zoo.vision.onnx.onnx_metadata import MAX_METADATA_BYTES, kept_metadata

STEPS = st.lists(st.from_regex(r"\w[\w.-]{0,8}", fullmatch=True), min_size=1, max_size=4)


def kept(value):
    return kept_metadata({"key": value}, Path("m.onnx"))["key"]


@given(st.lists(st.characters(codec="utf-8"), unique=True), st.sampled_from(["\n", " ", ", "]))
def test_an_alphabet_stays_as_it_is(letters, separator):
    assert kept(separator.join(letters)) == separator.join(letters)


@given(STEPS, st.sampled_from([PurePosixPath("/home/jo"), PureWindowsPath(r"D:\Jo Doe")]))
def test_a_path_keeps_its_last_step_and_an_address_all_of_them(steps, home):
    path, address = home.joinpath(*steps), f"https://example.org/home/{'/'.join(steps)}"
    assert kept(f"data='{path}' {address}") == f"data='{path.name}' {address}"


def test_more_than_a_manifest_could_hold_is_refused():
    with pytest.raises(InputError, match="4 MiB of metadata_props"):
        kept("a" * MAX_METADATA_BYTES)
