"""The only reasons for which a test may be skipped. conftest.py fails any other skip.

Each is a fact about the machine, found without asking mixprof.
"""

import functools
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

# Repetitive tests run at full size. "scripts/test --thorough" sets it.
THOROUGH = os.environ.get("MIXPROF_THOROUGH") == "1"


def _perf_counts(event):
    result = subprocess.run(["perf", "stat", "-x,", "-e", event, "true"], capture_output=True,
                            text=True, check=True)
    return "<not supported>" not in result.stderr


def _setting(name):
    return int(Path("/proc/sys/kernel", name).read_text())


def _kernel_version():
    return tuple(map(int, re.match(r"(\d+)\.(\d+)", platform.release()).groups()))


def _has_writable_cgroups():
    mounts = re.findall(r"^\S+ (\S+) cgroup2 ", Path("/proc/mounts").read_text(), re.M)
    return bool(mounts) and os.access(mounts[0], os.W_OK)


def cpu_controller():
    """The root of the cgroup hierarchy in which a new group can get a quota, or None."""
    mounts = Path("/proc/mounts").read_text()
    for mount in map(Path, re.findall(r"^\S+ (\S+) cgroup2? ", mounts, re.M)):
        control = mount / "cgroup.subtree_control"
        if os.access(mount, os.W_OK) and ((mount / "cpu.cfs_quota_us").exists() or (
                control.exists() and "cpu" in control.read_text().split())):
            return mount
    return None


CONDITIONS = {
    "a PMU": lambda: _perf_counts("cycles"),
    "a machine without a PMU": lambda: not _perf_counts("cycles"),
    "a counter of cache misses": lambda: _perf_counts("cache-misses"),
    "Linux 6.12": lambda: _kernel_version() >= (6, 12),
    "time namespaces": lambda: os.path.exists("/proc/self/ns/time"),
    "writable cgroups": _has_writable_cgroups,
    "the CPU controller": lambda: bool(cpu_controller()),
    "perf_event_paranoid above 0": lambda: _setting("perf_event_paranoid") > 0,
    "perf_event_paranoid below 3": lambda: _setting("perf_event_paranoid") < 3,
    "kptr_restrict below 2": lambda: _setting("kptr_restrict") < 2,
    "a git checkout": lambda: (Path(__file__).resolve().parents[2] / ".git").exists(),
    "MIXPROF_SAMPLES": lambda: bool(os.environ.get("MIXPROF_SAMPLES")),
    "MIXPROF_DOTNET_TOOLS": lambda: bool(os.environ.get("MIXPROF_DOTNET_TOOLS")),
    "micromamba": lambda: bool(shutil.which("micromamba")),
}


@functools.lru_cache(maxsize=None)
def holds(condition):
    return CONDITIONS[condition]()


def needs(condition):
    __tracebackhide__ = True
    if not holds(condition):
        pytest.skip(f"needs {condition}")


def is_expected_skip(reason):
    condition = reason.removeprefix("Skipped: needs ")
    return condition in CONDITIONS and not holds(condition)
