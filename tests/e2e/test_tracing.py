"""Tracepoints, probes and breakpoints, against known counts and against perf."""

import collections
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

import installed
from harness import (MIXPROF, TRUNCATED, WITH_TRACEFS, WORKLOADS, assert_share, background,
                     build_mono, build_native, mixprof, mixprof_stacks, run, summary, wait_until)

WRITE = "syscalls:sys_enter_write"


def native():
    return build_native("traced.c", "-no-pie")


def rows(keys, *flags):
    text = mixprof("report", "-t", "|", "-n", "--no-children", "--sort", keys, *flags).stdout
    found = [line.split("|") for line in text.splitlines() if line and line[0] != "#"]
    return {tuple(row[2:]): int(row[1]) for row in found}


def writer(language):
    if language == "c":
        return [native(), "write"], "three_parts", "one_part"
    if language == "python":
        command = ["/usr/bin/python3", WORKLOADS / "traced.py", "write", 0.3]
        return command, "three_parts", "one_part"
    program = (["mono", build_mono("Traced.cs")] if language == "mono"
               else installed.build_dotnet("Traced.cs", 10))
    return [*program, "write"], "Traced:ThreeParts", "Traced:OnePart"


@pytest.mark.parametrize("language", [
    pytest.param("c", marks=pytest.mark.sanitized), "mono", "dotnet", "python"])
@pytest.mark.parametrize("event, fd, size", [
    (WRITE, "fd", "count"), ("uprobe:libc:write", "arg1", "arg3")])
def test_writes_are_counted_under_their_callers(language, event, fd, size):
    command, three, one = writer(language)
    mixprof("record", "-m", "64M", "-e", event, "--filter", f"{fd} == 207 || {fd} == 208", *command)
    assert rows(f"{fd},{size}") == {("207", "3"): 7500, ("208", "1"): 2500}
    report = summary()
    assert report["samples"] == report["selected"] == 10000 and not report["lost"]
    for value, caller in (207, three), (208, one):
        assert_share(mixprof_stacks("perf.data", "--label", f"{fd}={value}"),
                     lambda stack: TRUNCATED not in stack and caller in ";".join(stack), 0.99)
    flags = ("script", "-F", "tid,event,trace")
    ours, theirs = ([line.replace("[FAILED TO PARSE] ", "").split() for line in text.splitlines()]
                    for text in (mixprof(*flags).stdout, run("perf", *flags).stdout))
    assert ours == theirs and len(ours) == 10000


def test_what_does_not_fit_in_the_ring_is_counted():
    mixprof("record", "-m", 4, "-e", WRITE, native(), "write")
    report = summary()
    assert report["lost"] and report["samples"] + report["lost"] == 10000


def test_without_bpf_the_kernel_samples_a_tracepoint():
    # Each CPU counts its own period, so a move to another would shift the samples.
    mixprof("record", "--unwind", "copy", "-e", f"{WRITE}/period=100/",
            "taskset", "-c", min(os.sched_getaffinity(0)), native(), "write")
    assert rows("fd") == pytest.approx({("207",): 75, ("208",): 25}, abs=2)
    assert_share(mixprof_stacks(), lambda stack: stack[0] == "_start", 0.99)


@pytest.mark.sanitized
@pytest.mark.parametrize("output", ["perf.data", "-"])
def test_each_tool_reads_the_others_fields(output):
    def output_of(tool):
        return run(tool, *flags, input=data, text=False).stdout

    events = ("-e", "sched:sched_process_e[x]*", "-e", "sched:sched_process_fork")
    command = ("--", "sh", "-c", "/bin/true; /bin/true")
    for recorder in [*WITH_TRACEFS, "perf"], [MIXPROF]:
        data = run(*recorder, "record", "-o", output, *events, *command, text=False).stdout
        flags = ("script", "-i", output, "-F", "event,trace", "-G")
        ours, theirs = (re.findall(rb"sched:\S+|\S+=\S+", output_of(tool))
                        for tool in (MIXPROF, "perf"))
        assert ours == theirs and ours.count(b"filename=/bin/true") == 2
        table = run(MIXPROF, "report", "-i", output, "-e", "sched:sched_process_exec", "-n",
                    "--sort", "filename", input=data, text=False).stdout
        assert re.search(rb" 2 +/bin/true\n", table)


@pytest.mark.threads
def test_a_probe_in_many_threads_beside_cpu_sampling_mixes_no_stacks():
    probe = f"uprobe:{native()}:probed"
    mixprof("record", "-F", 4999, "-e", f"cpu-clock,{probe}", native(), "threads")
    report = summary()
    assert report["samples"] + report["lost"] == report["selected"]
    hits = 0
    for number in range(8):
        stacks = mixprof_stacks("perf.data", "-e", probe, "--label", f"arg1={number}")
        hits += sum(stacks.values())
        assert all(stack[-2:] == (f"caller_{number}", "probed") or stack[0] == TRUNCATED
                   for stack in stacks)
    assert 40000 - report["lost"] <= hits <= 40000 and report["events"][0]["samples"] > 100


@pytest.mark.parametrize("unwind", ["bpf", "copy"])
def test_a_watchpoint_counts_the_stores_of_each_function(unwind):
    address = re.search(r"(\w+) D watched", run("nm", native()).stdout)[1]
    mixprof("record", "--unwind", unwind, "-m", "256M" if unwind == "copy" else "4M",
            "-e", f"mem:0x{address}/8:w:u", "-d", native(), "watch")
    assert rows("sym") == {("three_stores",): 3000, ("one_store",): 1000}
    assert rows("symbol_daddr", "--mem-mode") == {("watched",): 4000}


@pytest.mark.sanitized
def test_a_marker_has_its_arguments_and_a_return_its_value():
    assert f"usdt:{native()}:shop:order" in mixprof("list", f"usdt:{native()}").stdout
    mixprof("record", "-e", f"usdt:{native()}:shop:order", native(), "mark")
    assert rows("arg1,arg2,arg3") == {("-5", "0", "-2"): 500, ("-5", "1", "-2"): 500}
    mixprof("record", "-e", "uretprobe:libc:write", native(), "write")
    assert rows("retval,sym") == {("3", "three_parts"): 7500, ("1", "one_part"): 2500}


def test_a_child_gets_its_probes_and_the_delay_is_told():
    log = mixprof("record", "-e", "uprobe:libc:write", "--filter", "arg1 > 200", "sh", "-c",
                  f"/usr/bin/python3 {WORKLOADS}/traced.py write 1; true").stderr
    report = summary()
    assert report["samples"] + report["lost"] == 10000 and "1 process ran without" in log


def test_no_probe_outlives_a_killed_recorder():
    def first_byte():
        with open(f"/proc/{target.pid}/mem", "rb", buffering=0) as memory:
            memory.seek(address)
            return memory.read(1)

    address = int(re.search(r"(\w+) t descend", run("nm", native()).stdout)[1], 16)
    with background(native(), "deep", 10**12) as target:
        wait_until(lambda: Path(f"/proc/{target.pid}/comm").read_text() == "traced\n")
        original = first_byte()
        with background(MIXPROF, "record", "-p", target.pid, "-e", f"uprobe:{native()}:descend",
                        stderr=subprocess.DEVNULL) as recorder:
            wait_until(lambda: first_byte() != original)
            recorder.send_signal(signal.SIGKILL)
        wait_until(lambda: first_byte() == original)
        assert target.poll() is None
    assert "traced" not in run(*WITH_TRACEFS, "cat", "/sys/kernel/tracing/uprobe_events").stdout


@pytest.mark.parametrize("flags, message", [
    (["-e", "syscalls:sys_enter_wirte"], "no such tracepoint; did you mean '" + WRITE),
    (["-e", "uprobe:libc:mallco"], "has no function 'mallco'; did you mean 'malloc'"),
    (["-e", "uprobe:/no/such:main"], "cannot read /no/such"),
    (["-e", "uprobe:/etc/passwd:main"], "not a 64-bit ELF"),
    (["-e", "uprobe:libc:strlen"], "several versions"),
    (["-e", "usdt:libc:no:such"], "has no marker"),
    (["-e", "kprobe:vfs_wirte"], "did you mean 'vfs_write'"),
    (["-e", "syscalls:*"], "more than the 64 events"),
    (["-e", "mem:0x1001/8:w"], "multiple of the length"),
    (["-e", WRITE, "--filter", "cuont > 1"], "no field 'cuont'; did you mean 'count'"),
    (["-e", WRITE, "--filter", "fd == one"], "is a number"),
    (["-e", "cpu-clock", "--filter", "fd == 1"], "must follow a tracepoint"),
    (["-e", f"{{cpu-clock,{WRITE}}}"], "part of a group"),
    (["-e", "uprobe:libc:write", "--unwind", "copy"], "needs BPF"),
    (["-e", "cpu-clock", "-b"], "branches"),
])
def test_a_mistake_is_named(flags, message):
    result = mixprof("record", *flags, "true", check=False)
    assert result.returncode and message in result.stderr and not Path("perf.data").exists()


def test_list_shows_tracepoints_and_the_forms_of_probes():
    assert collections.Counter(mixprof("list", "sys_enter_write").stdout.split())[WRITE] == 1
    assert "uprobe:PATH:FUNCTION" in mixprof("list", "probe").stdout


def test_a_time_namespace_of_its_own_is_refused():
    result = run("unshare", "--time", "--fork", "--monotonic", 1000, MIXPROF, "record", "true",
                 check=False)
    assert result.returncode == 1 and "time namespace" in result.stderr


def test_a_filter_is_for_its_whole_list_and_comes_before_the_period():
    mixprof("record", "-e", f"{WRITE},syscalls:sys_enter_close", "--filter", "fd == 208", "-c", 4,
            "-e", "sched:sched_process_exit/period=1/", native(), "write")
    assert [event["period"] for event in summary()["events"]] == [2500, 0, 1]
    assert rows("sym", "-e", WRITE) == {("write",): 625}


def test_probes_outlast_the_first_thread():
    log = mixprof("record", "-e", "uprobe:libc:write:u", native(), "orphan").stderr
    assert summary()["samples"] + summary()["lost"] == 2500 and "ran without probes" in log


def test_strings_and_weights_are_those_of_perfs_own_recording():
    def fields(*recorder):
        run(*recorder, "record", "-o", "perf.data", "-e", "syscalls:sys_enter_openat", native(),
            "write")
        return "/dev/null" in mixprof("script", "-F", "trace").stdout

    assert fields(MIXPROF) == fields(*WITH_TRACEFS, "perf")
    mixprof("record", "-e", "sched:sched_stat_runtime", native(), "deep", 1000)
    times = re.findall(r"(\d+) .* runtime=(\d+)", mixprof("script", "-F", "period,trace").stdout)
    assert times and all(period == runtime for period, runtime in times)
