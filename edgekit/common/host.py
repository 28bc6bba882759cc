"""Facts about the machine that this process runs on, and where its cache lies."""

import ipaddress
import os
import platform
import re
import socket
import sys
from contextlib import suppress
from pathlib import Path

from edgekit.errors import EdgekitError, InputError

MAX_THREADS = 256
_THREADS_WITHOUT_ENGINE = 4


def _system_file(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def default_threads() -> int:
    """Returns one thread for each fast core that this process may use, by the CPU engine's rule."""
    from edgekit.binding.library import library  # The build that it names imports this module.

    try:
        return int(library().edgekit_default_threads())
    except EdgekitError:  # The other targets also run where the engine does not.
        return min(os.cpu_count() or 1, _THREADS_WITHOUT_ENGINE)


def checked_threads(threads: int | None) -> int:
    threads = default_threads() if threads is None else threads
    if not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads must be from 1 to {MAX_THREADS}, not {threads!r}.")
    return threads


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def needs_no_proxy(host: str) -> bool:
    """Says whether a URL's host means this machine, in any spelling that needs no look-up."""
    name = host.lower().removesuffix(".")
    with suppress(OSError, ValueError):
        [(*_, place), *_] = socket.getaddrinfo(name, None, flags=socket.AI_NUMERICHOST)
        address = ipaddress.ip_address(place[0])
        address = getattr(address, "ipv4_mapped", None) or address
        return address.is_loopback or address.is_unspecified
    return name.rpartition(".")[2] == "localhost"


def cpu_name() -> str:
    named = re.search(r"^(?:model name|Model)\s*: (.+)$", _system_file("/proc/cpuinfo"), re.M)
    return named[1] if named else platform.processor() or platform.machine()


def allowed_cores() -> str | None:
    """Returns the cores that this process may run on, as Linux lists them."""
    listed = re.search(r"^Cpus_allowed_list:\s*(\S+)", _system_file("/proc/self/status"), re.M)
    return listed[1] if listed else None


def peak_rss_bytes() -> int | None:
    # On Linux, getrusage would report the peak of the parent that forked this process.
    if peak := re.search(r"^VmHWM:\s*(\d+) kB", _system_file("/proc/self/status"), re.M):
        return int(peak[1]) * 1024
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def free_memory_bytes() -> int | None:
    """Returns the memory that Linux could give this process, within its container's limit."""
    free = re.search(r"^MemAvailable:\s*(\d+) kB", _system_file("/proc/meminfo"), re.M)
    limit = _system_file("/sys/fs/cgroup/memory.max").strip()
    if free is None:
        return None
    return min(int(free[1]) * 1024, int(limit) if limit.isdigit() else sys.maxsize)


def cache_root() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "edgekit")
    return Path(os.environ.get("EDGEKIT_CACHE") or base).expanduser().absolute()


def cache_folder(name: str) -> Path:
    (folder := cache_root() / name).mkdir(parents=True, exist_ok=True)
    return folder
