"""The step of ``pip install`` that compiles the CPU engine for the installing machine."""

import runpy
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class EngineHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        native = Path(self.root, "edgekit", "native")
        build = runpy.run_path(str(native / "build.py"))
        if build["host_platform"]() not in build["PLATFORMS"]:
            return  # The other targets work there.
        library = build["build_library"]("host", native / "lib")
        build_data["artifacts"].append(library.relative_to(self.root).as_posix())
        # It is loaded through ctypes, so one wheel serves every version of Python.
        system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data |= {"pure_python": False, "tag": f"py3-none-{system}"}
