"""What gets sampled, how often, and what becomes of every sample."""

import collections
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import (LATER_HALF, MIXPROF, TRUNCATED, assert_share, background, both_views,
                     build_mono, build_native, mixprof, mixprof_stacks, perf_samples, run, summary,
                     wait_until)

BACK_ENDS = ["bpf", "copy"]


@pytest.fixture
def sampled():
    return build_native("sampled.c")


def is_whole_burn(stack):
    return stack[0] == "_start" and "main" in stack and "burn" in stack


def assert_only_burns(pid):
    assert {sample.pid for sample in perf_samples()} == {pid}
    for stacks in both_views():
        assert_share(stacks, is_whole_burn, 0.95)


def test_processes_shorter_than_a_period_get_their_share(sampled):
    result = mixprof("record", "-e", "cpu-clock", "--unwind", "bpf", "--", sampled, "spawn", 1500)
    cpu_time = sum(float(word) for word in result.stdout.split()[1:])
    for stacks in both_views():
        assert sum(stacks.values()) == pytest.approx(cpu_time * 999, rel=0.1)
        assert_share(stacks, lambda stack: stack[0] != TRUNCATED, 0.99)
        assert_share(stacks, is_whole_burn, 0.99, among=lambda stack: "burn" in stack, minimum=500)


@pytest.mark.sanitized
def test_kernel_frames_sit_on_the_whole_user_stack():
    with background("dd", "if=/dev/zero", "of=/dev/null", "bs=1M") as dd:
        mixprof("record", "-a", "--unwind", "bpf", "--duration", "1")
    # Another test's thread may have a line break in its name, which perf prints as it is.
    views = [
        mixprof_stacks("perf.data", "--pid", dd.pid),
        collections.Counter(s.stack for s in perf_samples("perf.data", "--pid", dd.pid)),
    ]
    for stacks in views:
        assert_share(stacks, lambda stack: "read_zero" in stack or "vfs_read" in stack, 0.8)
        assert_share(
            stacks, among=lambda stack: "vfs_read" in stack, at_least=0.99,
            is_right=lambda stack: stack[1].startswith("__libc_start_main")
            and stack.index("vfs_read") > max(i for i, f in enumerate(stack) if f.endswith("read")
                                              and "sys_" not in f and f != "vfs_read"))


def test_a_steady_workload_unwinds_in_the_kernel():
    query = ("with recursive c(x) as (select 1 union all select x + 1 from c)"
             " select sum(x * x % 7), max(printf('%d', x)) from c")
    mixprof("record", "--unwind", "bpf", "--", "sh", "-c", 'ulimit -t 2; sqlite3 :memory: "$0"',
            query, check=False)
    report = summary("perf.data", *LATER_HALF)
    assert report["samples"] > 300
    assert report["unwound_in_kernel"] >= 0.9 * report["samples"]


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_a_stalled_reader_counts_every_loss(sampled, back_end):
    with background(MIXPROF, "record", "-e", "cpu-clock", "--unwind", back_end, "-m", "2", "--",
                    sampled, "timed", 1.5, stdout=subprocess.PIPE, text=True) as recorder:
        assert recorder.stdout.readline() == "started\n"
        time.sleep(0.2)
        recorder.send_signal(signal.SIGSTOP)
        cpu_time = float(recorder.stdout.readline())
        recorder.send_signal(signal.SIGCONT)
        assert recorder.wait(60) == 0
    report = summary()
    assert report["lost"] > 500
    assert len(perf_samples()) == report["samples"]
    assert report["samples"] + report["lost"] == pytest.approx(cpu_time * 999, rel=0.05)
    if back_end == "bpf":
        assert report["samples"] + report["lost"] == report["selected"]


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_samples_weigh_their_period(sampled, back_end):
    mixprof("record", "-e", "page-faults", "-F", 999, "--unwind", back_end, "--",
            sampled, "fault", 50)
    for stacks in both_views(weight="period"):
        quick, slow = (sum(weight for stack, weight in stacks.items() if name in stack)
                       for name in ("fault_quickly", "fault_slowly"))
        assert quick / (quick + slow) == pytest.approx(0.5, abs=0.05)
        assert quick + slow == pytest.approx(2 * 50 * 4096, rel=0.1)


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_a_fixed_period_is_kept(sampled, back_end):
    mixprof("record", "-e", "page-faults", "-c", 100, "--unwind", back_end, "--",
            sampled, "fault", 5)
    event, = summary()["events"]
    assert event["period"] == 100 * event["samples"] == pytest.approx(2 * 5 * 4096, rel=0.1)


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_a_running_process_is_sampled_alone_until_it_exits(sampled, back_end):
    with background(sampled, "burn", 60), background(sampled, "burn", 0.8) as target:
        mixprof("record", "--unwind", back_end, "-p", target.pid)
        assert target.poll() == 0
    assert_only_burns(target.pid)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.sanitized
@pytest.mark.threads
def test_every_thread_of_a_command_is_sampled(sampled, back_end):
    mixprof("record", "--unwind", back_end, "--", sampled, "threads", 0.2)
    counts = collections.Counter(sample.comm for sample in perf_samples())
    assert counts["other"] == pytest.approx(counts["sampled"], rel=0.3)


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_one_thread_can_be_selected(sampled, back_end):
    with background(sampled, "threads", 60) as target:
        tasks = Path(f"/proc/{target.pid}/task")
        wait_until(lambda: len(os.listdir(tasks)) == 2)
        tid = max(set(map(int, os.listdir(tasks))) - {target.pid})
        mixprof("record", "--unwind", back_end, "-t", tid, "--duration", "0.6")
        assert target.poll() is None
    assert {(sample.tid, sample.comm) for sample in perf_samples()} == {(tid, "other")}
    assert_share(mixprof_stacks(), lambda s: s[0] != TRUNCATED and "other_thread" in s, 0.99)


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_one_cpu_can_be_selected(sampled, back_end):
    first, *_, last = sorted(os.sched_getaffinity(0))
    with background("taskset", "-c", first, sampled, "burn", 60) as other, \
            background("taskset", "-c", last, sampled, "burn", 60) as target:
        time.sleep(0.1)
        mixprof("record", "--unwind", back_end, "-C", last, "--duration", "0.6")
    pids = set(map(int, run("perf", "script", "-G", "-F", "pid").stdout.split()))
    assert target.pid in pids and other.pid not in pids and 0 not in pids


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_a_cgroup_is_sampled_with_those_under_it(sampled, back_end):
    mount = run("findmnt", "-nt", "cgroup2", "-o", "TARGET").stdout.split()[0]
    name = f"mixprof-test-{os.getpid()}"
    inner = Path(mount) / name / "inner"
    inner.mkdir(parents=True)
    try:
        with background(sampled, "burn", 60), background(sampled, "burn", 60) as target:
            (inner / "cgroup.procs").write_text(str(target.pid))
            mixprof("record", "--unwind", back_end, "-G", name, "--duration", "0.8")
    finally:
        inner.rmdir()
        inner.parent.rmdir()
    assert_only_burns(target.pid)
    assert f"/{name}/inner" in mixprof("report", "--sort", "cgroup").stdout


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_inside_a_pid_namespace_ids_are_the_namespaces(sampled, back_end):
    run("unshare", "-pf", "--mount-proc", MIXPROF, "record", "--unwind", back_end, "-a", "--",
        sampled, "burn", 0.4)
    assert max(sample.pid for sample in perf_samples()) < 10
    for stacks in both_views():
        assert_share(stacks, is_whole_burn, 0.99, among=lambda stack: "burn" in stack)


def test_a_delay_leaves_out_the_start(sampled):
    mixprof("record", "-D", 1500, "--", "sh", "-c",
            f"timeout 0.3 {sampled} threads 9; sleep 1.4; {sampled} burn 0.2")
    stacks = mixprof_stacks()
    assert not any("other_thread" in stack for stack in stacks)
    assert_share(stacks, is_whole_burn, 0.9)


def test_frame_pointer_stacks_say_where_they_stop():
    program = build_native("sampled.c", "-O0", "-fno-omit-frame-pointer")
    mixprof("record", "--unwind", "fp", "--", program, "burn", 0.3)
    for stacks in both_views():
        assert_share(stacks, lambda s: s[0] in (TRUNCATED, "_start") and s[-2:] == ("main", "burn"),
                     0.99, among=lambda stack: stack[-1] == "burn")


@pytest.mark.parametrize("language, names", [
    ("c", ("waiter", "take_a_nap", "wait_for_lock")),
    ("c#", ("Blocking:Waiter ()", "Blocking:TakeANap ()", "Blocking:WaitForLock ()")),
])
@pytest.mark.sanitized
def test_blocked_time_lands_under_the_right_stacks(sampled, language, names):
    command = [sampled, "block"] if language == "c" else ["mono", build_mono("Blocking.cs")]
    result = mixprof("record", "--off-cpu", "--", *command)
    by_perf = collections.Counter()
    for sample in perf_samples():
        by_perf[sample.stack] += sample.period if sample.event.startswith("offcpu") else 0
    caller, *waits = names
    for stacks in mixprof_stacks("perf.data", "-e", "offcpu-time", weight="period"), by_perf:
        for wait, seconds in zip(waits, result.stdout.split(), strict=True):
            blocked = sum(weight for stack, weight in stacks.items() if stack[0] != TRUNCATED
                          and (caller, wait) in zip(stack, stack[1:]))
            assert blocked / 1e9 == pytest.approx(float(seconds), rel=0.05)


def test_doctor_shows_why_the_verifier_refuses_the_program():
    breaker = build_native("break_bpf.c", "-shared", "-fPIC", "-lbpf")
    broken = dict(os.environ, LD_PRELOAD=str(breaker))
    result = mixprof("doctor", env=broken)
    quoted = re.findall(r"^ +\| (.*)", result.stdout, re.M)
    assert 5 < len(quoted) <= 12 and result.stderr == ""
    assert "invalid func unknown#99999" in quoted[-2] and quoted[-1].startswith("processed")

    warnings = mixprof("record", "--", "true", env=broken).stderr
    assert re.search("without BPF: the kernel's verifier refused.*: invalid func", warnings)
    assert "libbpf" not in warnings


def test_64_events_can_be_recorded_and_off_cpu_counts_as_one():
    events = ",".join(f"cpu-clock/name=e{number},freq=20/" for number in range(64))
    mixprof("record", "-e", events, "--", "true")
    assert len(run("perf", "evlist").stdout.split()) == 64
    assert len(summary()["events"]) == 64
    refused = mixprof("record", "-e", events, "--off-cpu", "--", "true", check=False)
    assert refused.returncode != 0 and "at most 64 events" in refused.stderr
