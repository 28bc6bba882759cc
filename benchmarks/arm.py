"""A bundle made here, checked by Arm's ONNX Runtime under qemu-user.

    python -m benchmarks.arm BUNDLE ROOT

ROOT is an unpacked arm64 system with usr/bin/python3.11 and libstdc++, such as Debian's packages
give. The runner and its libraries are those that the agent would bring to such a board.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from benchmarks.footprint import EDGEKIT
from edgekit_agents.devices import python_runner

_CORTEX_A76 = """processor\t: {}
Features\t: fp asimd atomics fphp asimdhp cpuid asimdrdm asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x4
CPU part\t: 0xd0b
CPU revision\t: 1

"""


def main(bundle: str, root: Path) -> int:
    # ONNX Runtime crashes on reading an x86 cpuinfo. qemu prefers a file under the root.
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text("".join(map(_CORTEX_A76.format, range(os.cpu_count() or 1))))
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
