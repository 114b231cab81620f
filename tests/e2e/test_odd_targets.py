"""Odd processes beside a healthy one. They may spoil their own samples, and nothing else.

A case is a context manager that prepares files and yields a list of Odd. Add it to CASES.
"""

import collections
import contextlib
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from harness import MIXPROF, assert_share, build_native, mixprof_stacks, summary

FREQUENCY = 499
HEALTHY_SECONDS = 1
# The agent's default cap.
MEMORY_CAP = 384 << 20

# `command` runs until it is killed. `warning` is a pattern for the one notice about its process.
Odd = collections.namedtuple("Odd", "command warning")


def record_beside_healthy(odd_ones):
    """Returns the pid of the healthy process, those of the odd ones, and mixprof's peak memory."""
    lines = [f"nice {shlex.join(map(str, odd.command))} >/dev/null & echo $! >>odd.pids"
             for odd in odd_ones]
    lines += [f"prlimit --cpu={HEALTHY_SECONDS} {build_native('steady.c')} >/dev/null &",
              "echo $! >healthy.pid", "wait $!", "kill -9 $(cat odd.pids)", "wait"]
    Path("odd.pids").touch()
    Path("script").write_text("\n".join(lines) + "\n")
    recorder = subprocess.Popen(["timeout", "-s", "KILL", "200", MIXPROF, "record", "-e",
                                 "cpu-clock", "-F", str(FREQUENCY), "--", "sh", "script"])
    _, status, usage = os.wait4(recorder.pid, 0)
    recorder.returncode = os.waitstatus_to_exitcode(status)
    assert recorder.returncode == 0
    return (int(Path("healthy.pid").read_text()),
            [int(pid) for pid in Path("odd.pids").read_text().split()], usage.ru_maxrss << 10)


def assert_only_their_own_samples_suffer(odd_ones):
    healthy, pids, peak_memory = record_beside_healthy(odd_ones)
    whole = summary()
    assert whole["lost"] == 0
    own = summary("perf.data", "--pid", healthy)
    assert own["samples"] >= 0.9 * FREQUENCY * HEALTHY_SECONDS
    assert_share(mixprof_stacks("perf.data", "--pid", healthy),
                 lambda stack: stack[0] == "_start" and {"heavy", "light", "both"} & set(stack),
                 0.98)
    # A sanitizer's own memory would be counted too.
    assert peak_memory < MEMORY_CAP or MIXPROF.parent.name != "build"

    def notices_about(pid):
        return [notice for notice in whole["notices"] if f"(pid {pid})" in notice]

    assert notices_about(healthy) == []
    for odd, pid in zip(odd_ones, pids, strict=True):
        notices = notices_about(pid)
        assert len(notices) == 1 and re.search(odd.warning, notices[0]), (odd, whole["notices"])


@contextlib.contextmanager
def distinct_unwind_rules():
    # In one huge function, each lookup is slow as well.
    yield [Odd([build_native("many_rules.c", f"-DFUNCTIONS={functions}")], "unwind rules.*share")
           for functions in (1000, 1)]


CASES = [
    distinct_unwind_rules,
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_an_odd_process_spoils_only_its_own_samples(case):
    with case() as odd_ones:
        assert_only_their_own_samples_suffer(odd_ones)


def test_all_odd_processes_at_once():
    with contextlib.ExitStack() as stack:
        assert_only_their_own_samples_suffer(
            [odd for case in CASES for odd in stack.enter_context(case())])
