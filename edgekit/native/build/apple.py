"""The layout in which Xcode and Swift Package Manager take a library: an XCFramework."""

import plistlib
import struct
from typing import Any

from edgekit.version import __version__, version_numbers

MODULE_MAP = b'module edgekit {\n    header "edgekit.h"\n    export *\n}\n'

_FAT_MAGIC, _PAGE_BITS = 0xCAFEBABE, 14


def for_macos(library: bytes, header: bytes, architecture: str) -> dict[str, bytes]:
    """Returns the XCFramework's files by their paths."""
    name = f"macos-{architecture}"
    paths = {"LibraryPath": "libedgekit.dylib", "HeadersPath": "Headers"}
    return {
        "Info.plist": _index([_entry(name, "macos", [architecture]) | paths]),
        f"{name}/libedgekit.dylib": library,
        f"{name}/Headers/edgekit.h": header,
        f"{name}/Headers/module.modulemap": MODULE_MAP,
    }


def for_ios(phone: bytes, simulators: list[bytes], header: bytes) -> dict[str, bytes]:
    """The App Store takes a dynamic library only inside a framework."""
    device = _entry("ios-arm64", "ios", ["arm64"])
    simulator = _entry("ios-arm64_x86_64-simulator", "ios", ["arm64", "x86_64"])
    simulator["SupportedPlatformVariant"] = "simulator"
    slices = (device, phone, "iPhoneOS"), (simulator, _universal(simulators), "iPhoneSimulator")
    files = {}
    for entry, library, sdk in slices:
        entry["LibraryPath"] = "edgekit.framework"
        folder = f"{entry['LibraryIdentifier']}/edgekit.framework"
        files[f"{folder}/edgekit"] = library
        files[f"{folder}/Info.plist"] = _framework_info(sdk)
        files[f"{folder}/Headers/edgekit.h"] = header
        files[f"{folder}/Modules/module.modulemap"] = b"framework " + MODULE_MAP
    return {"Info.plist": _index([device, simulator]), **files}


def _entry(identifier: str, platform: str, architectures: list[str]) -> dict[str, Any]:
    return {
        "LibraryIdentifier": identifier,
        "SupportedPlatform": platform,
        "SupportedArchitectures": architectures,
    }


def _index(entries: list[dict[str, Any]]) -> bytes:
    kind = {"CFBundlePackageType": "XFWK", "XCFrameworkFormatVersion": "1.0"}
    return plistlib.dumps({"AvailableLibraries": entries, **kind})


def _framework_info(sdk: str) -> bytes:
    version = ".".join(map(str, version_numbers(__version__)[:3]))
    return plistlib.dumps(
        {
            "CFBundleExecutable": "edgekit",
            "CFBundleIdentifier": "dev.edgekit.engine",
            "CFBundleInfoDictionaryVersion": "6.0",
            "CFBundleName": "edgekit",
            "CFBundlePackageType": "FMWK",
            "CFBundleShortVersionString": version,
            "CFBundleSupportedPlatforms": [sdk],
            "CFBundleVersion": version,
            "MinimumOSVersion": "15.0",
        }
    )


def _universal(libraries: list[bytes]) -> bytes:
    """Joins Mach-O files for different processors, as ``lipo`` does."""
    page = 1 << _PAGE_BITS
    table, body = struct.pack(">2I", _FAT_MAGIC, len(libraries)), b""
    for library in libraries:
        body += bytes(-len(body) % page)
        processor = struct.unpack_from("<2I", library, 4)
        table += struct.pack(">5I", *processor, page + len(body), len(library), _PAGE_BITS)
        body += library
    return table.ljust(page, b"\0") + body
