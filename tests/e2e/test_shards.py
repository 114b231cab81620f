"""A recording that is split among threads by process holds what one thread would have written."""

import collections
import contextlib
import re
import subprocess
from pathlib import Path

import pytest

import services
from agents import Cgroup
from attaching import attach, running, thread_names
from harness import (MIXPROF, TRUNCATED, assert_share, background, mixprof, mixprof_stacks,
                     perf_samples, run, summary, wait_until)


def assert_all_are_written():
    report = summary()
    samples = perf_samples()
    assert report["lost"] == 0 and len(samples) == report["samples"]
    times, relative = ([float(time.rstrip(":")) for time in
                        mixprof("script", "-F", "time", *flags).stdout.split()]
                       for flags in ([], ["--reltime"]))
    assert relative == pytest.approx([time - times[0] for time in times], abs=3e-6)
    return samples


@pytest.mark.threads
def test_every_runtime_is_whole_and_named_in_both_readers():
    with Cgroup() as cgroup:
        pids = {runtime: cgroup.start(*services.command(runtime), is_announced=True).pid
                for runtime in services.RUNTIMES}
        attach(pids["python"], 0.4, "-G", cgroup.name, "--shards", 3)
    samples = assert_all_are_written()
    for runtime, pid in pids.items():
        by_perf = collections.Counter(sample.stack for sample in samples if sample.pid == pid)
        for stacks in mixprof_stacks("perf.data", "--pid", pid), by_perf:
            assert_share(stacks, lambda stack: services.is_right(runtime, stack), 0.8, minimum=20)


@pytest.mark.threads
@pytest.mark.parametrize("unwind", ["bpf", "copy"])
def test_short_processes_and_the_kernel_are_named_in_every_shard(unwind):
    loop = "echo ready; while :; do dd if=/dev/zero of=/dev/null bs=1M count=300 status=none; done"
    with contextlib.ExitStack() as started:
        shells = [started.enter_context(running("sh", "-c", loop)) for _ in range(4)]
        with background(MIXPROF, "record", "-p", ",".join(str(shell.pid) for shell in shells),
                        "--unwind", unwind, "--shards", 8, "--duration", 1.5,
                        stderr=subprocess.DEVNULL) as recorder:
            wait_until(lambda: thread_names(recorder.pid).count("mixprof-shard") >=
                       len({shell.pid % 8 for shell in shells}))
            assert recorder.wait(60) == 0
    samples = assert_all_are_written()
    by_perf = collections.Counter(sample.stack for sample in samples if sample.comm == "dd")
    for stacks in mixprof_stacks("perf.data", "--comms", "dd"), by_perf:
        assert_share(stacks, lambda stack: TRUNCATED not in stack, 0.95)
        assert_share(stacks, lambda stack: "vfs_read" in stack, 0.5)
    assert_share(collections.Counter(
        sample.stack for sample in samples if sample.modules[-1] == "[kernel.kallsyms]"),
        lambda stack: stack[-1] != "[unknown]", 0.99)
    assert_share(mixprof_stacks(), lambda stack: "kernel.kallsyms" not in "".join(stack), 0.99)
    # perf sorts by time, and the shard that maps the kernel need not have its earliest sample.
    script = run("perf", "script", "--show-mmap-events", "--ns", "-G", "-F", "time,ip,dso").stdout
    mapped, sampled = (min(map(float, re.findall(pattern, script))) for pattern in (
        r"([\d.]+): PERF_RECORD_MMAP2 .*\[kernel\.kallsyms\]",
        r"([\d.]+): +[0-9a-f]+ \(\[kernel\.kallsyms\]\)"))
    assert mapped < sampled


@pytest.mark.sanitized
def test_a_command_beside_a_selection_keeps_its_runtime_events():
    with Cgroup() as cgroup:
        result = mixprof("record", "-G", cgroup.name, "--shards", 4, "--", "sh", "-c",
                         'echo $$ | tee "$0"; exec "$@"', cgroup.path / "cgroup.procs",
                         *services.command("mono")[:2], 1, "plain")
    pid = result.stdout.split()[0]
    assert_share(mixprof_stacks("perf.data", "--pid", pid),
                 lambda stack: services.is_right("mono", stack), 0.9,
                 lambda stack: services.leaf_name("mono") in stack[-1])
    assert summary("perf.data", "--pid", pid)["runtime"]["counts"]["class_load"] > 0


@pytest.mark.parametrize("flags, cause", [
    (["--shards", 2], "stay in one shard"),
    (["--shards", 2, "-a", "--off-cpu"], "--off-cpu"),
    (["--shards", 2, "-a", "-e", "lock"], "share the probes"),
    (["--shards", 2, "-a", "-e", "{cpu-clock,task-clock}:S"], "group with :S"),
    (["--shards", 9, "-a"], "from 1 to 8")])
def test_what_cannot_be_split_is_refused(flags, cause):
    result = mixprof("record", *flags, "--", "touch", "ran", check=False)
    assert result.returncode and cause in result.stderr and not Path("ran").exists()
