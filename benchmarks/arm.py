"""A bundle made here, checked by Arm's ONNX Runtime under qemu-user.

    python -m benchmarks.arm BUNDLE ROOT

ROOT is an unpacked arm64 system with usr/bin/python3.11 and libstdc++, such as Debian's packages
give. The runner and its libraries are those that the agent would bring to such a board.
"""

import json
import shlex
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from benchmarks.footprint import EDGEKIT
from edgekit_agents.devices import python_runner


def main(bundle: str, root: Path) -> int:
    python = ["qemu-aarch64", "-cpu", "cortex-a76", "-L", str(root), f"{root}/usr/bin/python3.11"]
    board = json.loads(subprocess.check_output([*python, "-S", "-c", python_runner.PROBE]))
    libraries = python_runner.zipped_libraries(board, str(root))
    assert libraries is not None
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(libraries) as archive:
        archive.extractall(folder)
        command = ["env", f"PYTHONPATH={python_runner.zipped_runner()}:{folder}", *python, "-S"]
        (wrapper := Path(folder, "python")).write_text(
            f'#!/bin/sh\nexec {shlex.join(command)} "$@"'
        )
        wrapper.chmod(0o755)
        print(f"The emulated machine is {board['machine']}.", flush=True)
        return subprocess.call([EDGEKIT, "verify", bundle, "--device", f"local?python={wrapper}"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2]).absolute()))
