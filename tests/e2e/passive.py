"""Samples a program that was started before mixprof, through its cgroup, with no flags."""

import collections
import re

from agents import Cgroup
from attaching import attach
from harness import assert_share, mixprof, perf_samples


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


def assert_lines(source, leaf_mark, caller_mark):
    """Requires the last two of the runtime's frames to be on the lines that end in these marks."""
    lines = source.read_text().splitlines()
    right = tuple(f"{source.name}:{number}" for mark in (caller_mark, leaf_mark)
                  for number, line in enumerate(lines, 1) if line.endswith(mark))
    script = mixprof("script", "-F", "ip,sym,srcline").stdout
    stacks = collections.Counter(
        tuple(re.findall(re.escape(source.name) + r":\d+", block)[1::-1])
        for block in script.split("\n\n") if block.strip())
    assert_share(stacks, lambda stack: stack == right, 0.9)


def assert_whole_and_named(function):
    """For a real program, which spends most of its time under `function`."""
    stacks = managed_stacks()
    frames = collections.Counter((name,) for stack in stacks.elements() for name in stack)
    assert_share(stacks, lambda stack: "[truncated]" not in stack, 0.98)
    assert_share(stacks, lambda stack: function in stack, 0.5)
    assert_share(frames, lambda frame: frame != ("[unknown]",), 0.99)
