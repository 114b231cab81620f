"""Off-CPU time: that all of it is there, of the right kind, and cut where it should be."""

import collections
import contextlib
import datetime
import functools
import re
import subprocess
import time
from pathlib import Path

import pytest

import installed
from agents import agent, recordings
from conditions import THOROUGH, cpu_controller, needs
from harness import (MIXPROF, TRUNCATED, WORKLOADS, _built_path, background, build_mono,
                     build_native, mixprof, mixprof_stacks, perf_samples, run, summary,
                     wait_until)
from known_waits import (assert_deadlock, assert_kinds, assert_throttling, measurements,
                         read_waits, total)

RUNNABLE = ("cpu", "throttled")


def workload(*arguments):
    return build_native("waits.c"), *arguments


def seconds_under(function, *flags, path="perf.data"):
    stacks = mixprof_stacks(path, *flags, weight="period")
    return sum(period for stack, period in stacks.items() if function in stack) / 1e9


def await_blocked(pid):
    """Returns how often each thread has left its CPU, once all are asleep."""
    def read_statuses():
        return [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status")]

    wait_until(lambda: all(re.search("\nState:\t[SZ]", status) for status in read_statuses()))
    return [re.findall(r"ctxt_switches:\t(\d+)", status) for status in read_statuses()]


# Threads that were blocked before the start.

@pytest.mark.parametrize("selection", ["-p", "-t", "-G", "-a", "--delay"])
@pytest.mark.sanitized
def test_a_deadlock_has_whole_stacks_for_the_whole_time_and_is_not_disturbed(selection, cgroup):
    process = cgroup.start(*workload("deadlock"), under="inner", is_announced=True)
    switches = await_blocked(process.pid)
    flags = {"-p": ["-p", process.pid], "-t": ["-t", process.pid], "-G": ["-G", cgroup.path],
             "-a": ["-a"], "--delay": ["-p", process.pid, "--delay", 50]}[selection]
    mixprof("record", "--off-cpu", "--duration", "0.1s", *flags)
    narrowed = ("--pid", process.pid) if selection == "-a" else ()
    waits = read_waits("perf.data", *narrowed)
    threads = ["waits"] if selection == "-t" else ["first", "second", "waits"]
    assert sorted(wait.thread for wait in waits) == threads
    assert_deadlock(waits, 0.1)
    assert await_blocked(process.pid) == switches
    if selection == "-p":
        assert sum(sample.stack.count("descend") for sample in perf_samples()) == 50


def test_a_deadlock_is_read_after_the_main_thread_has_exited(cgroup):
    process = cgroup.start(*workload("deadlock", "exit"), is_announced=True)
    await_blocked(process.pid)
    wait_until(lambda: "State:\tZ" in Path(f"/proc/{process.pid}/status").read_text())
    mixprof("record", "--off-cpu", "--duration", "0.1s", "-p", process.pid)
    waits = read_waits()
    assert sorted(wait.thread for wait in waits) == ["first", "second"]
    assert_deadlock(waits, 0.1)


def test_a_deadlock_that_may_not_be_read_keeps_its_time_and_says_why(cgroup):
    process = cgroup.start("setpriv", "--reuid", 65534, "sh", "-c", "echo ready; read x",
                           is_announced=True)
    await_blocked(process.pid)
    result = run("setpriv", "--bounding-set", "-sys_ptrace", MIXPROF, "record", "--off-cpu",
                 "--duration", "0.1s", "-G", cgroup.path)
    assert re.search("already waiting have truncated stacks.*CAP_SYS_PTRACE", result.stderr)
    wait, = read_waits()
    assert wait.kind == "pipe" and wait.end - wait.start >= 0.1


def hung_command(runtime):
    if runtime.startswith("dotnet"):
        return installed.build_dotnet("Hung.cs", int(runtime.removeprefix("dotnet")))
    if runtime == "mono":
        return "mono", build_mono("Hung.cs")
    if runtime == "java":
        folder = _built_path(WORKLOADS / "Hung.java", "javac").parent
        if not (folder / "Hung.class").exists():
            run("javac", "-d", folder, WORKLOADS / "Hung.java")
        return "java", "-cp", folder, "Hung"
    if runtime.startswith("ruby"):
        return installed.program(runtime, "ruby"), WORKLOADS / "hung.rb"
    python = "/usr/bin/python3" if runtime == "python" else installed.program(runtime, "python3")
    return python, WORKLOADS / "hung.py"


HUNG_KINDS = {"on_lock": "lock", "on_library_lock": "lock", "on_event": "condition",
              "on_queue": "condition", "on_sleep": "sleep", "on_socket": "network",
              "on_socket_with_timeout": "network"}


@pytest.mark.parametrize("runtime", ["dotnet10", "python", "java", "ruby4.0"] + THOROUGH * [
    "dotnet8", "dotnet9", "mono", "python3.8", "python3.13", "python3.14t", "python3.15",
    "ruby3.1"])
def test_a_hung_runtime_shows_its_own_frames_and_the_kind_of_each_wait(runtime):
    with background(*hung_command(runtime), stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        if THOROUGH and runtime in ("dotnet10", "python"):
            time.sleep(60)
        # The threads may still spin for a moment before they block.
        await_blocked(process.pid)
        mixprof("record", "--off-cpu", "-p", process.pid, "--duration", "0.3s")
    waits = read_waits()
    functions = collections.defaultdict(list)
    for wait in waits:
        assert TRUNCATED not in wait.stack
        if match := re.search(r"outer.*\b(on_[a-z_]+)\b", wait.stack):
            functions[match[1]].append(wait)
    timeouts = functions.pop("on_timeout")
    assert total(timeouts, lambda wait: (wait.kind, wait.waker) == ("sleep", "[timer]")) > 0.04
    assert {"on_lock", "on_event", "on_queue", "on_sleep"} <= set(functions)
    whole = max(wait.end for wait in waits) - min(wait.start for wait in functions["on_sleep"])
    assert whole >= 0.3
    for function, found in functions.items():
        threads = 2 if function == "on_lock" else 1
        assert total(found) == pytest.approx(threads * whole, rel=0.03), function
        assert {wait.kind for wait in found} - {"cpu"} == {HUNG_KINDS[function]}, function


def test_a_blocked_goroutine_has_its_stack():
    program = _built_path(WORKLOADS / "hung.go", "go")
    if not program.exists():
        run("go", "build", "-o", program, WORKLOADS / "hung.go")
    with background(program, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        await_blocked(process.pid)
        mixprof("record", "--off-cpu", "-p", process.pid, "--duration", "0.1s")
    waits = read_waits()
    assert not any(TRUNCATED in wait.stack for wait in waits)
    assert total(waits, lambda wait: wait.kind == "pipe" and re.search(
        "main.main;main.onPipe;", wait.stack)) >= 0.1


# Kinds and wakers.

@pytest.mark.sanitized
def test_each_wait_has_its_kind_its_waker_and_its_length():
    output = mixprof("record", "--off-cpu", "--", *workload("kinds")).stdout
    waits = read_waits()
    assert_kinds(waits, measurements(output))
    synced = {wait.kind for wait in waits if ";on_disk;" in wait.stack and "fsync" in wait.stack}
    assert synced <= {"disk", "lock", "cpu"}
    assert "disk" in synced or run("stat", "-fc", "%T", ".").stdout == "tmpfs\n"

    locked = mixprof_stacks("perf.data", "--off-cpu", "--label", "wait=lock", weight="period")
    assert sum(locked.values()) / 1e9 == pytest.approx(
        total(waits, lambda wait: wait.kind == "lock"), abs=1e-6)
    table = mixprof("report", "--off-cpu", "--sort", "waker").stdout
    assert re.search(r"%.* lock +ender +on_mutex", table), table


# Waiting for a CPU.

def record_work(*arguments, launcher=()):
    """What the workload measured, and the seconds of each kind, with "" for running."""
    output = mixprof("record", "-e", "cpu-clock", "--off-cpu", "--", *launcher,
                     *workload("share", *arguments)).stdout
    kinds = {kind: seconds_under("work", "--wall", "--label", f"wait={kind}")
             for kind in ("", "sleep", *RUNNABLE)}
    measured = measurements(output)
    print(measured, kinds)
    assert seconds_under("work", "--wall") == pytest.approx(measured["elapsed"], rel=0.03)
    assert kinds["cpu"] + kinds["throttled"] > measured["elapsed"] / 10
    return measured, kinds


@pytest.mark.parametrize("nap", [0, 1000], ids=["preempted", "woken"])
def test_wall_time_adds_up_on_a_cpu_shared_with_three_busy_loops(nap):
    measured, kinds = record_work(5 if THOROUGH else 1, 3, nap)
    assert kinds["cpu"] == pytest.approx(measured["queued"], abs=0.04 * measured["elapsed"])
    assert nap or kinds["cpu"] > 0.7 * measured["elapsed"]


@contextlib.contextmanager
def cpu_quota(percent):
    needs("the CPU controller")
    group = cpu_controller() / f"mixprof-test-{time.time_ns()}"
    group.mkdir()
    try:
        (group / ("cpu.max" if (group / "cpu.max").exists() else "cpu.cfs_quota_us")).write_text(
            str(percent * 1000))
        yield group
    finally:
        group.rmdir()


def test_throttling_is_told_apart_from_waiting_for_a_cpu():
    with cpu_quota(10) as group:
        record_work(1, 1, 0, launcher=("sh", "-c", 'echo $$ >"$0" && exec "$@"',
                                       group / "cgroup.procs"))
        stat = measurements((group / "cpu.stat").read_text())
    assert_throttling([wait for wait in read_waits() if wait.thread != "rival"], stat)


def test_no_wait_of_a_short_run_goes_missing_on_a_busy_machine():
    load = functools.partial(background, "sh", "-c", "while :; do /bin/true; done")
    with load(), load():
        for _ in range(200 if THOROUGH else 3):
            mixprof("record", "--off-cpu", "--", *workload("sequence"))
            waits = read_waits()
            for number in 1, 2, 3, 4:
                assert total(waits, lambda wait: f";nap_{number};" in wait.stack) > 0.002, waits


def test_waits_that_a_stalled_recorder_misses_are_counted_and_stretch_no_other():
    # The recorder is the shell's parent.
    output = mixprof("record", "--off-cpu", "-m", 32, "--", "sh", "-c",
                     'kill -STOP $PPID; "$@"; kill -CONT $PPID', "sh",
                     *workload("naps", 1000)).stdout
    measured = measurements(output)
    naps = [wait for wait in read_waits() if ";nap_often;" in wait.stack and wait.kind != "cpu"]
    assert 0 < len(naps) < measured["blocked"] <= len(naps) + summary()["lost"]
    assert max(wait.end - wait.start for wait in naps) <= measured["longest"] + 1e-5


# Windows.

def test_a_wait_is_cut_to_a_window_of_time():
    mixprof("record", "--off-cpu", "--", *workload("long", 0.3))
    wait, = (wait for wait in read_waits() if wait.kind == "lock" and ";on_mutex;" in wait.stack)

    def kept(*flags):
        return seconds_under("on_mutex", "--off-cpu", "--label", "wait=lock", *flags)

    def ranges(*pairs):
        return "--time", " ".join(f"{wait.start + a:.9f},{wait.start + b:.9f}" for a, b in pairs)

    assert kept(*ranges((0.05, 0.1))) == pytest.approx(0.05, abs=1e-6)
    assert kept(*ranges((-1, 0.1))) == pytest.approx(0.1, abs=1e-6)
    assert kept(*ranges((0.1, 99))) == pytest.approx(wait.end - wait.start - 0.1, abs=1e-6)
    assert kept(*ranges((0.1, 0.12), (0.01, 0.03), (0.02, 0.04))) == pytest.approx(0.05, abs=1e-6)
    assert kept("--time", "0%-50%") + kept("--time", "50%-100%") == pytest.approx(kept(), abs=1e-6)
    cut, = (found for found in read_waits("perf.data", *ranges((0.05, 0.1)))
            if found.kind == "lock")
    assert (cut.start, cut.end) == pytest.approx((wait.start + 0.05, wait.start + 0.1), abs=1e-6)


def test_a_wait_is_cut_at_each_of_the_agents_files(cgroup):
    process = cgroup.start(*workload("deadlock"), is_announced=True)
    await_blocked(process.pid)
    with agent("--off-cpu", "-G", cgroup.path) as running:
        since = datetime.datetime.now(datetime.timezone.utc)
        wait_until(lambda: len(recordings()) >= 4)
        running.stop()
    pieces = [[wait for wait in read_waits(path) if wait.thread == "first"]
              for path in recordings()]
    # The first file may end before sampling starts, and the last begin after it ends.
    assert all(pieces[1:-1])
    pieces = list(filter(None, pieces))
    for before, after in zip(pieces, pieces[1:]):
        assert before[-1].end == pytest.approx(after[0].start, abs=1e-6)
    assert_deadlock(read_waits("out"), 0.5)
    until = since + datetime.timedelta(seconds=0.5)
    assert seconds_under("deposit", "--off-cpu", "--since", since.isoformat(), "--until",
                         until.isoformat(), path="out") == pytest.approx(0.5, abs=0.002)


@pytest.mark.thorough
@pytest.mark.parametrize("is_killed", [False, True])
def test_the_pieces_of_a_long_wait_all_get_its_outcome(is_killed):
    command = (MIXPROF, "record", "--off-cpu", "--", *workload("long", 9 if is_killed else 5.4))
    with background(*command, stdout=subprocess.PIPE, text=True) as recorder:
        if is_killed:
            wait_until(lambda: "on_mutex" in mixprof("script", check=False).stdout)
            recorder.kill()
        measured = measurements(recorder.communicate()[0])
    pieces = [wait for wait in read_waits() if wait.kind == "lock" and "on_mutex" in wait.stack]
    assert [piece.waker for piece in pieces] == ([None] if is_killed else [None, "holder"])
    waker = "waker=" + ("" if is_killed else "holder")
    assert seconds_under("on_mutex", "--off-cpu", "--label", waker, "--label",
                         "wait=lock") == pytest.approx(total(pieces), abs=1e-6)
    assert is_killed or total(pieces) == pytest.approx(measured["end"] - measured["start"],
                                                       rel=0.03)
