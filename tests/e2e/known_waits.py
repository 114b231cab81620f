"""Reads off-CPU samples, and judges those of tests/workloads/waits.c, on the host or in a guest."""

import collections
import re

import pytest

from harness import mixprof

Wait = collections.namedtuple("Wait", "thread tid start end kind waker stack")

WAYS = {
    "on_mutex": ("lock", "ender"), "on_file_lock": ("lock", "ender"),
    "on_condition": ("condition", "ender"), "on_semaphore": ("condition", "ender"),
    "on_timeout": ("sleep", "[timer]"), "on_sleep": ("sleep", "[timer]"),
    "on_empty_poll": ("sleep", "[timer]"), "on_pipe": ("pipe", "ender"),
    "on_socket": ("network", "ender"), "on_silent_socket": ("network", "[timer]"),
    "on_polled_socket": ("network", "ender"), "on_polled_unix": ("network", "ender"),
    "on_polled_pipe": ("pipe", "ender"), "on_child": ("child", "waits"),
}


def measurements(output):
    return {name: float(value) for name, value in map(str.split, output.splitlines())}


def read_waits(path="perf.data", *flags):
    """Each sample, with its times in seconds and its stack as text, root first."""
    text = mixprof("script", "-i", path, "-e", "offcpu-time", "--ns",
                   "-F", "comm,tid,time,period,labels,ip,sym", *flags).stdout
    waits = []
    for block in filter(str.strip, text.split("\n\n")):
        header, *frames = block.strip("\n").split("\n")
        thread, tid, end, period, labels = re.match(
            r"\s*(.*?)\s+(\d+)\s+([\d.]+):\s+(\d+)(.*)", header).groups()
        labels = dict(re.findall(r"(\w+)=(\S+)", labels))
        waits.append(Wait(thread, int(tid), float(end) - int(period) / 1e9, float(end),
                          labels["wait"], labels.get("waker"),
                          ";".join(frame.split(None, 1)[1] for frame in reversed(frames))))
    return waits


def total(waits, matches=lambda wait: True):
    return sum(wait.end - wait.start for wait in waits if matches(wait))


def assert_deadlock(waits, at_least):
    # A stripped C library names neither a thread's start nor what pthread_join jumps to.
    root = r"(clone3?|thread_start|\[unknown\]);.*"
    stacks = {"waits": r"_start;.*;main;deadlock;(.*join|\[unknown\];)",
              "first": root + ";deposit;take_both;",
              "second": root + ";withdraw;(descend;){50}take_both;"}
    for wait in waits:
        assert re.match("_*" + stacks[wait.thread], wait.stack), wait
        assert (wait.kind, wait.waker) == ("condition" if wait.thread == "waits" else "lock", None)
    lengths = [total(waits, lambda wait: wait.thread == thread)
               for thread in {wait.thread for wait in waits}]
    assert min(lengths) == pytest.approx(max(lengths), abs=1e-6)
    assert min(lengths) >= at_least


def assert_kinds(waits, measured):
    tid = next(wait.tid for wait in waits if ";on_mutex;" in wait.stack)
    unknown_wakers = 0
    for function, expected in WAYS.items():
        found = [wait for wait in waits if wait.tid == tid and f";{function};" in wait.stack]
        longest = max((wait for wait in found if wait.kind != "cpu"), key=lambda w: w.end - w.start)
        # A kernel may hide some tasks from tracing, and so a timer that interrupts one.
        unknown_wakers += longest.waker is None
        assert longest.waker is None or (longest.kind, longest.waker) == expected, function
        assert total(found) == pytest.approx(measured[function], rel=0.03, abs=0.01), function
    assert unknown_wakers <= 2


def assert_throttling(waits, cpu_stat):
    """`waits` are of one thread that was ready to run for all the life of its cgroup."""
    by_kernel = cpu_stat.get("throttled_usec", 0) / 1e6 or cpu_stat["throttled_time"] / 1e9
    recorded = total(waits, lambda wait: wait.kind == "throttled")
    print(f"throttled for {recorded:.3f} s, and {by_kernel:.3f} s by the kernel's count")
    # One period of 0.1 s may fall in the exit, where waits are not recorded.
    assert recorded > 0.2 and recorded == pytest.approx(by_kernel, abs=0.11)


# One recording has it all, since an emulated kernel takes seconds to verify the programs.
GUEST_STEP = """cd /tmp && mount -t cgroup2 none /sys/fs/cgroup && defer "umount /sys/fs/cgroup"
    quota=/sys/fs/cgroup/quota
    echo +cpu >/sys/fs/cgroup/cgroup.subtree_control && mkdir $quota && echo 10000 >$quota/cpu.max
    beside waits deadlock; hung=$!; sleep 0.5
    record -a -e cpu-clock:u --off-cpu sh -c \\
        "waits kinds; echo 0 >$quota/cgroup.procs; exec waits share 0.6 0 0" &&
    echo hung $hung && cat $quota/cpu.stat"""


def assert_guest_waits(step):
    measured = measurements(step.stdout)
    waits = read_waits(step.data)
    hung = read_waits(step.data, "--pid", int(measured["hung"]))
    assert {wait.thread for wait in hung} == {"waits", "first", "second"}
    assert_deadlock(hung, 1)
    assert_kinds(waits, measured)
    assert_throttling(waits, measured)
