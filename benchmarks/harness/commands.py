"""Running a command in a process of its own, for its time and its peak memory."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import click


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: float
    output: str


EDGEKIT = str(Path(sys.executable).with_name("edgekit"))


def measure(*command: str) -> Run:
    """This module imports little, because a child's peak starts from its parent's size."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed: {output}")
    return Run(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6, output)


FOLDER = click.Path(exists=True, path_type=Path)
