"""Builds the library where edgekit is not installed. Run it in the root of the checkout."""

import argparse
import sys
from pathlib import Path

from edgekit.errors import EdgekitError
from edgekit.native.build import PLATFORMS, build_library


def main() -> None:
    parser = argparse.ArgumentParser("python -m edgekit.native.build", description=__doc__)
    parser.add_argument("platform", choices=["host", *PLATFORMS])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--text", action="store_true", help="link the text libraries, with Rust")
    parser.add_argument("--source", type=Path, action="append", default=[], help="one more C file")
    given = parser.parse_args()
    try:
        print(build_library(given.platform, given.folder, text=given.text, sources=given.source))
    except EdgekitError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
