"""The step of ``pip install`` that compiles the library for the installing machine."""

import sys
import sysconfig
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class EngineHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path.insert(0, self.root)
        from edgekit.native import build

        library = build.build_library("host", build.LIBRARY_FOLDER)
        build_data["artifacts"].append(library.relative_to(self.root).as_posix())
        # The library is loaded through ctypes, so one wheel serves every version of Python.
        system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data |= {"pure_python": False, "tag": f"py3-none-{system}"}
