"""The default number of threads, in Python and C, on machines that a preloaded library fakes."""

import os
import sys
from pathlib import Path

import pytest

from edgekit.native.build import host_platform
from edgekit.native.build.binaries import library_for
from tests.support.tools import program, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="These are Linux's files.")

#: A program that counts the threads that each language has started for a model, and adds its own.
COUNTING = """
import ctypes, os, sys, edgekit
def threads_of(load):
    before = len(os.listdir("/proc/self/task"))
    kept.append(load())
    return 1 + len(os.listdir("/proc/self/task")) - before
kept, model = [edgekit.load(sys.argv[1], threads=1)], ctypes.byref(ctypes.c_void_p())
in_c = lambda: ctypes.CDLL(sys.argv[2]).edgekit_open(sys.argv[1].encode(), None, model, None)
print(threads_of(lambda: edgekit.load(sys.argv[1])), threads_of(in_c))
"""
GROUPS, OWN = "sys/fs/cgroup", "proc/self/cgroup"


def cpus(name, *values):
    return {f"sys/devices/system/cpu/cpu{n}/{name}": value for n, value in enumerate(values)}


def version_1(group, quota_us):
    folder = f"{GROUPS}/cpu{group}"
    return {f"{folder}/cpu.cfs_quota_us": quota_us, f"{folder}/cpu.cfs_period_us": 100000}


MACHINES = {
    "no limit": (8, {OWN: "0::/", f"{GROUPS}/cpu.max": "max 100000"}),
    "a container": (2, {OWN: "0::/", f"{GROUPS}/cpu.max": "250000 100000"}),
    "half a core": (1, {OWN: "0::/", f"{GROUPS}/cpu.max": "50000 100000"}),
    "a container of version 1": (
        1,
        {OWN: "5:cpuset:/docker/a\n4:cpu,cpuacct:/docker/a", **version_1("", 100000)},
    ),
    "a unit of version 1": (
        3,
        {OWN: "4:cpu:/a/b\n0::/a/b", **version_1("", -1), **version_1("/a/b", 300000)},
    ),
    "a unit in a slice with less": (
        1,
        {
            OWN: "0::/app.slice/chat.service",
            f"{GROUPS}/app.slice/chat.service/cpu.max": "400000 100000",
            f"{GROUPS}/app.slice/cpu.max": "100000 100000",
        },
    ),
    "big and little cores": (4, cpus("cpu_capacity", 160, 160, 160, 160, 720, 720, 720, 1024)),
    "two threads to a core": (
        4,
        cpus("topology/thread_siblings_list", *["0,4", "1,5", "2,6", "3,7"] * 2),
    ),
}


@pytest.fixture(scope="module")
def preloaded(tmp_path_factory):
    library = tmp_path_factory.mktemp("fake") / "system.so"
    source = Path(__file__).with_name("fake_system.c")
    run(program("cc"), "-shared", "-fPIC", source, "-o", library, "-ldl")
    return str(library)


@pytest.mark.parametrize("machine", MACHINES)
def test_every_language_takes_the_fast_cores_that_it_may_use(machine, bundle, preloaded, tmp_path):
    threads, files = MACHINES[machine]
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    faked = os.environ | {"LD_PRELOAD": preloaded, "FAKE_SYSTEM": str(tmp_path)}
    counted = run(sys.executable, "-c", COUNTING, bundle, library_for(host_platform()), env=faked)
    assert counted.split() == [str(threads)] * 2
