"""Calls into the process that holds Qualcomm's compiler and emulator."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from edgekit_converters.toolchains import contained

_VENDOR, _WORKER = "Qualcomm's toolchain", "edgekit_converters.targets.qnn.worker"
_REFUSED_NODE = re.compile("failed for node `(.+?)` of type `(.+?)`")


def compile_graphs(graphs: list[Path], settings: dict[str, str], folder: Path) -> None:
    try:
        contained.call(_VENDOR, f"{_WORKER}:compile_graphs", graphs, settings, folder)
    except contained.ToolchainError as error:
        if refused := _REFUSED_NODE.search(error.log.read_text(errors="replace")):
            message = f"The NPU rejected {refused[2]}, in the node {refused[1]}."
            raise contained.ToolchainError(message, error.log) from error
        raise


def emulated(function: Callable[..., Iterator[Any]], *arguments: Any) -> Iterator[Any]:
    return contained.stream(_VENDOR, f"{_WORKER}:emulated", function, *arguments)
