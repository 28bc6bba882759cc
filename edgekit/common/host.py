"""Facts about the machine that this process runs on, and where its cache lies."""

import ipaddress
import os
import platform
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from edgekit.errors import InputError

MAX_THREADS = 256
# Decode is bound by memory, and more threads than this only wait for each other.
_MAX_DEFAULT_THREADS = 8


def _system_file(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def default_threads() -> int:
    """Returns one thread for each physical core that this process may use."""
    if sys.platform == "linux":
        topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        allowed = os.sched_getaffinity(0)
        cores = len({_system_file(topology.format(cpu)) or str(cpu) for cpu in allowed})
        if quota := re.match(r"(\d+) (\d+)", _system_file("/sys/fs/cgroup/cpu.max")):
            cores = min(cores, int(quota[1]) // int(quota[2]))
    elif sys.platform == "darwin":
        # Apple silicon's efficiency cores would keep the performance cores waiting.
        cores = _sysctl("hw.perflevel0.physicalcpu") or _sysctl("hw.physicalcpu")
    else:
        threads_per_core = 1 if platform.machine().lower() in ("arm64", "aarch64") else 2
        cores = (os.cpu_count() or 1) // threads_per_core
    return max(1, min(cores, _MAX_DEFAULT_THREADS))


def _sysctl(name: str) -> int:
    """Returns one of macOS's numbers, or 0 if the system has no such number."""
    program = shutil.which("sysctl") or "/usr/sbin/sysctl"
    with suppress(OSError, ValueError):
        return int(subprocess.run([program, "-n", name], capture_output=True).stdout)
    return 0


def checked_threads(threads: int | None) -> int:
    threads = default_threads() if threads is None else threads
    if not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads must be from 1 to {MAX_THREADS}, not {threads!r}.")
    return threads


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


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


def cache_root() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "edgekit")
    return Path(os.environ.get("EDGEKIT_CACHE") or base).expanduser().absolute()


def cache_folder(name: str) -> Path:
    (folder := cache_root() / name).mkdir(parents=True, exist_ok=True)
    return folder
