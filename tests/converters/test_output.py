import errno
import shutil
import signal
import subprocess
import sys

import pytest

import edgekit
from edgekit_converters.emitters.native.program import ProgramFile
from edgekit_converters.storage import workspace as output
from tests.support import tiny
from tests.support.tools import manifest

# Runs the real command, and signals itself in the middle of writing the weights.
SIGNALLED = """
import os, signal, sys
from edgekit.cli.shell import main
from edgekit_converters.emitters.native.program import ProgramFile
signal.signal(signal.SIGINT, signal.default_int_handler)
number, store = int(sys.argv.pop(1)), ProgramFile.store
ProgramFile.store = lambda *given: (store(*given), os.kill(os.getpid(), number))[0]
main()
"""


@pytest.fixture
def earlier(bundle, tmp_path):
    return tiny.copy_of(bundle, tmp_path, "out")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("can_swap", [True, False])
def test_a_bundle_is_replaced(checkpoint, earlier, can_swap, monkeypatch):
    if not can_swap:
        monkeypatch.setattr(output, "_exchange", lambda *folders: False)
    edgekit.convert(checkpoint, output=earlier, quant="f32")
    assert manifest(earlier)["quant"] == "f32"
    assert list(earlier.parent.iterdir()) == [earlier]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_the_earlier_bundle_whole(checkpoint, bundle, earlier, number):
    command = [
        sys.executable,
        "-c",
        SIGNALLED,
        str(int(number)),
        "convert",
        checkpoint,
        "-o",
        earlier,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode in (128 + number, -number), done.stderr
    assert contents(earlier) == contents(bundle)
    if number == signal.SIGKILL:  # The process could not tidy up, so the next conversion does.
        assert len(list(earlier.parent.iterdir())) == 2
        edgekit.convert(checkpoint, output=earlier)
    assert list(earlier.parent.iterdir()) == [earlier]


def test_a_running_conversion_is_not_tidied_away(checkpoint, tmp_path):
    with output.workspace(tmp_path / "other") as running:
        edgekit.convert(checkpoint, output=tmp_path / "out")
        assert running.scratch.is_dir()


def test_a_failed_gate_leaves_the_earlier_bundle_whole(checkpoint, bundle, earlier):
    with pytest.raises(edgekit.VerificationError):
        edgekit.convert(checkpoint, output=earlier, max_kl=0)
    assert contents(earlier) == contents(bundle)


def test_a_disk_that_fills(checkpoint, bundle, earlier, monkeypatch):
    def full(self, array):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(ProgramFile, "store", full)
    with pytest.raises(edgekit.EdgekitError, match="the disk is full"):
        edgekit.convert(checkpoint, output=earlier)
    assert contents(earlier) == contents(bundle)
    assert list(earlier.parent.iterdir()) == [earlier]


def test_a_full_disk_is_seen_before_the_work(checkpoint, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(edgekit.EdgekitError, match="too full"):
        edgekit.convert(checkpoint, output=tmp_path / "out")


@pytest.mark.parametrize("name", ["thesis.tex", "edgekit.json"])
def test_a_folder_that_is_not_a_bundle_is_left_alone(checkpoint, name, tmp_path):
    (tmp_path / name).write_text("{}")
    for place in (tmp_path, tmp_path / name):
        with pytest.raises(edgekit.InputError, match="is not a bundle"):
            edgekit.convert(checkpoint, output=place)
    assert contents(tmp_path) == {name: b"{}"}


def test_a_users_file_in_a_bundle_is_not_lost(checkpoint, earlier):
    (earlier / "notes.txt").write_text("mine")
    with pytest.raises(edgekit.InputError, match=r"notes\.txt"):
        edgekit.convert(checkpoint, output=earlier)
