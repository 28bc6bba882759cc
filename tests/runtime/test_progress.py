"""A long stage shows its count and the time left. The clock here is made up."""

import os
import re
import subprocess

import pytest

from edgekit.cli.terminal import progress_bars
from edgekit.common.progress import track
from tests.support import tiny
from tests.support.fake_hub import fake_hub
from tests.support.tools import EDGEKIT, cli


@pytest.mark.parametrize("is_terminal", [False, True], ids=["pipe", "terminal"])
def test_a_long_stage_has_a_count_and_the_time_left(is_terminal, monkeypatch, capsys):
    now_s = [0]
    monkeypatch.setattr("edgekit.cli.progress.monotonic", lambda: now_s[0])
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(is_terminal)))
    monkeypatch.setenv("TERM", "xterm")
    with progress_bars():
        for _ in track(range(3), "Reading the float model"):
            now_s[0] += 1000
        for step in track(range(30), "Reading the float model"):  # An earlier pace does not count.
            if step == 12:
                break
            now_s[0] += 5
    assert "12 of 30, about 90 s left" in capsys.readouterr().err


def test_a_pipe_gets_the_count_of_each_stage(encoder_checkpoint, tmp_path):
    shown = cli("convert", encoder_checkpoint, "-o", tmp_path / "out").stderr
    assert re.search(r"Reading the float model: 1 of \d+, about \d+ s left", shown)


@pytest.mark.parametrize("name", ["t/listed", "t/unlisted"])
def test_a_pipe_gets_the_megabytes_of_a_download(name, checkpoint, tmp_path):
    source = tiny.copy_of(checkpoint, tmp_path)
    # The file is refused once it is there.
    (source / "model.safetensors").write_bytes(bytes(30_000_000))
    with fake_hub({name: source}) as hub:
        env = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        done = subprocess.run(
            [*EDGEKIT, "convert", name], env=env, cwd=tmp_path, capture_output=True
        )
    assert re.search(rf"Downloading {name}, in MB: \d+ of 30", done.stderr.decode())
