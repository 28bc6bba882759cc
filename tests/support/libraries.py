"""The library as an app gets it. Its crate is built once on a machine, and linked in seconds."""

from edgekit.native.build import host_platform
from edgekit.native.build.binaries import library_for


def text_library(platform=None):
    """Returns the path of a library with text. Programs look for it as ``libedgekit.so``."""
    return library_for(platform or host_platform(), text=True)
