"""Samples a program that was started before mixprof, through its cgroup, with no flags."""

import collections

from agents import Cgroup
from attaching import attach
from harness import perf_samples


def sample(*command, seconds=1.0, flags=(), **settings):
    """Records `seconds` of CPU time from when the program prints "ready". Returns the log."""
    with Cgroup() as cgroup:
        process = cgroup.start(*command, is_announced=True, **settings)
        return attach(process.pid, seconds, "-G", cgroup.name, *flags)


def managed_stacks(path="perf.data", also=()):
    """Stock perf's stacks, root first, with only the runtime's frames, [truncated] and `also`."""
    return collections.Counter(
        tuple(name for name, module in zip(sample.stack, sample.modules)
              if "/mixprof/" in module or name in also)
        for sample in perf_samples(path))
