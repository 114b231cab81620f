"""Records real .NET 8 and 10 processes, launched and attached, with no runtime flags."""

import collections
import contextlib
import os
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

import attaching
import dotnet_builds
import installed
from attaching import attach, only_child, session_threads
from conditions import THOROUGH
from harness import (MIXPROF, TRUNCATED, WORKLOADS, assert_share, background, both_views, mixprof,
                     mixprof_stacks, run, summary, wait_until)
from known_stacks import DOTNET, assert_known_stacks, in_program

versions = pytest.mark.parametrize("version", installed.DOTNET_VERSIONS)
UNNAMED_MANAGED = re.compile(r"(\[jit\]|\[unknown\]|\.dll|memfd:.*)\+0x[0-9a-f]+$")
MANAGED = re.compile(r"^\S[^:]*:[^:].* \(.*\)$")


def known_stacks(version):
    return installed.build_dotnet("KnownStacks.cs", version)


def churn(version):
    return installed.build_dotnet("CodeChurn.cs", version)


def running(*command, **environment):
    return attaching.running(*command, env={**os.environ, "TMPDIR": os.getcwd(), **environment})


def assert_exits_normally(process):
    assert process.communicate(timeout=60)[0].endswith("done\n") and process.returncode == 0


def assert_whole_and_named(stacks, whole=0.97):
    assert_share(stacks, lambda stack: stack[:1] != (TRUNCATED,), whole, minimum=500)
    frames = collections.Counter()
    for stack, count in stacks.items():
        for frame in stack:
            frames[(frame,)] += count
    assert_share(frames, lambda frame: not UNNAMED_MANAGED.search(frame[0]), 0.99, minimum=5000,
                 among=lambda frame: MANAGED.match(frame[0]) or UNNAMED_MANAGED.search(frame[0]))


def made_methods(stacks):
    """Samples by (the name of a marker's caller, the marker's number)."""
    calls = collections.Counter()
    for stack, count in stacks.items():
        for caller, callee in zip(stack, stack[1:]):
            if marker := re.match(r"Marker:Spin(\d)", callee):
                calls[caller, marker[1]] += count
    return calls


def is_rightly_named(call):
    made = re.search(r":Made_(\d+) \(\)$", call[0])
    return bool(made) and int(made[1]) % 4 == int(call[1])


def is_unnamed(call):
    return call[0] == TRUNCATED or bool(UNNAMED_MANAGED.search(call[0]))


@versions
def test_known_stacks_when_launched(version):
    mixprof("record", "--", *known_stacks(version), 2)
    for stacks in both_views():
        assert_known_stacks(stacks, DOTNET, 0.97)
    tiers = {frame for stack in mixprof_stacks("perf.data", "--tiers") for frame in stack}
    assert any(re.match(r"Known\.Work:Spin \(int\).*OptimizedTier1", frame) for frame in tiers)


@versions
def test_known_stacks_when_attached(version):
    with running(*known_stacks(version), 300) as process:
        threads = session_threads(process.pid)
        files = set(os.listdir())
        attach(process.pid, 1)
        wait_until(lambda: session_threads(process.pid) == threads)
        assert process.poll() is None
    assert set(os.listdir()) - files <= {"perf.data", ".debug"}
    for stacks in both_views():
        assert_known_stacks(stacks, DOTNET, 0.97)


@pytest.mark.sanitized
@pytest.mark.threads
def test_children_are_named_even_without_the_environment():
    child = " ".join(map(str, [*known_stacks(10), 0.5]))
    mixprof("record", "--", "sh", "-c", f"{child} plain; env -i {child} virtuals")
    assert_known_stacks(mixprof_stacks(), DOTNET, 0.97, ("Plain", "Virtuals"))


def test_the_roslyn_compiler():
    mixprof("record", "--", *installed.csc(), "-nologo", "-optimize+",
            *installed.csc_references(10), WORKLOADS / "KnownStacks.cs")
    assert_whole_and_named(mixprof_stacks())


def platform_calls(stacks):
    return {frame for stack in stacks for frame in stack if "<Send>g____PInvoke" in frame}


def test_a_web_service_under_load():
    service = installed.build_dotnet("WebService.cs", 10, framework="Microsoft.AspNetCore.App")
    assert mixprof("record", "--", *service, 3).stdout == "ready\ndone\n"
    launched = mixprof_stacks()
    with running(*service, 300) as process:
        attach(process.pid, 1.5)
    attached = mixprof_stacks()
    for stacks in (launched, attached):
        assert_whole_and_named(stacks)
        assert any("Orders:List (int)" in stack for stack in stacks)
        assert_share(stacks, lambda stack: not stack[-1].startswith("[jit]"), 0.995)
    assert any(stack[-1] == "(runtime stub)" for stack in launched)
    # The runtime names these only as they are first called.
    assert platform_calls(attached) == platform_calls(launched) != set()


@pytest.mark.parametrize("version, mode", [(8, "dynamic"), (10, "dynamic"), (10, "collectible")])
def test_reused_addresses_get_the_name_of_their_time(version, mode):
    mixprof("record", "--", *churn(version), mode, 1.5)
    for stacks in both_views():
        calls = made_methods(stacks)
        assert_share(calls, is_rightly_named, 0.999, among=lambda call: not is_unnamed(call))
        assert_share(calls, is_rightly_named, 0.9)
    mappings = run("perf", "script", "--show-mmap-events", "-G", "-F", "pid").stdout
    starts = collections.Counter(re.findall(r"MMAP2.*?\[(0x[0-9a-f]+)\(", mappings))
    # The runtime seldom gives a new assembly the address of an unloaded one.
    assert mode == "collectible" or max(starts.values()) > 5, "no address was reused"


@versions
def test_a_loop_that_is_replaced_and_never_ends_has_whole_stacks(version):
    with running(*churn(version), "mixed", 0) as process:
        wait_until(lambda: attaching.cpu_seconds(process.pid) > 0.7)
        attach(process.pid, 0.7)
    assert_share(mixprof_stacks("perf.data", "--tiers"), lambda stack: TRUNCATED not in stack, 0.97,
                 among=lambda stack: re.search(r"Allocate [^;]*OSR", ";".join(stack)), minimum=20)


@versions
def test_attaching_again_and_again_harms_nothing(version):
    """Five times a process: once during start-up, then amid collections and unloads."""
    calls = collections.Counter()
    rounds = [(0, "mixed"), (0.04, "collectible"), (0.01, "collectible"), (0.02, "mixed"),
              (0.08, "mixed")]
    for delay, mode in rounds if THOROUGH else rounds[:2]:
        with background(*churn(version), mode, 0, stdin=subprocess.PIPE, text=True,
                        stdout=subprocess.PIPE) as process, contextlib.ExitStack() as recorders:
            time.sleep(delay)
            mixprof("record", "-p", process.pid, "--duration", 0.2)
            calls += made_methods(mixprof_stacks())
            for number, recorder in enumerate([
                    recorders.enter_context(background(
                        MIXPROF, "record", "-q", "-p", process.pid, "-o", f"{number}.data",
                        "-F", 4999, "--duration", 0.2 + 0.1 * number)) for number in range(4)]):
                assert recorder.wait(timeout=60) == 0
                calls += made_methods(mixprof_stacks(f"{number}.data"))
            assert_exits_normally(process)
    assert_share(calls, is_rightly_named, 1, among=lambda call: not is_unnamed(call), minimum=20)


def test_a_process_that_keeps_unloading_assemblies_is_named():
    with running(*churn(10), "collectible", 0) as process:
        assert "note:" not in attach(process.pid, 0.5)
        assert_exits_normally(process)
    # Main is older than the session. A stack may be cut at code that has been freed.
    assert_share(mixprof_stacks(), lambda stack: "Churn:Main (string[])" in stack, 1,
                 among=lambda stack: stack[-1] == "Marker:Spin ()" and TRUNCATED not in stack)


def test_an_unknown_build_that_keeps_unloading_assemblies_is_not_asked_for_a_rundown():
    with running(dotnet_builds.unknown_build(), churn(10)[1], "collectible", 0) as process:
        log = attach(process.pid, 0.5)
        assert_exits_normally(process)
    stacks = mixprof_stacks()
    assert any(":Made_" in frame for stack in stacks for frame in stack)
    # On a starved machine it may pause for long enough to be asked.
    assert ("keeps unloading" in log) != any("Churn:Main (string[])" in stack for stack in stacks)


@pytest.mark.sanitized
@pytest.mark.threads
def test_a_container_with_its_own_pids_tmp_and_clock():
    inside = attaching.private_tmp() + ' && TMPDIR= exec "$@"'
    with running("unshare", "--pid", "--mount-proc", "--kill-child", "--time", "--monotonic", 9000,
                 "sh", "-c", inside, "sh", *churn(10), "dynamic", 0) as process:
        attach(only_child(process), 1)
        assert_exits_normally(process)
    calls = made_methods(mixprof_stacks())
    assert_share(calls, is_rightly_named, 1, among=lambda call: not is_unnamed(call))
    assert_share(calls, is_rightly_named, 0.8)


def assert_native_frames_only():
    stacks = mixprof_stacks()
    assert not any(map(in_program, stacks))
    assert_share(stacks, lambda stack: "read" in stack and TRUNCATED not in stack, 0.97,
                 among=lambda stack: "read_zero" in stack)


def test_an_unknown_build_with_a_read_only_tmp_is_explained():
    inside = 'mount -t tmpfs -o ro none "$TMPDIR" && exec "$@"'
    os.mkdir("tmp")
    with running("unshare", "--mount", "sh", "-c", inside, "sh", dotnet_builds.unknown_build(),
                 known_stacks(10)[1], 300, "syscalls", TMPDIR=os.path.abspath("tmp")) as process:
        assert re.search("/tmp is read-only.*TMPDIR", attach(process.pid, 0.3))
    assert_native_frames_only()


def test_a_socket_whose_name_was_cut_short_is_found():
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="x" * 66) as folder:
        with running(*churn(10), "dynamic", 0, TMPDIR=folder) as process:
            assert not list(Path(folder).glob("*-socket"))
            attach(process.pid, 0.3)
    assert summary()["runtime"]["gc"]["count"] > 0


def test_a_launch_with_diagnostics_turned_off_is_named():
    mixprof("record", "--", *known_stacks(10), 0.7, "plain",
            env={**os.environ, "DOTNET_EnableDiagnostics": "0"})
    assert_known_stacks(mixprof_stacks(), DOTNET, 0.97, ("Plain",))


def test_an_unknown_build_with_diagnostics_turned_off_is_explained():
    result = mixprof("record", "--", dotnet_builds.unknown_build(), known_stacks(10)[1], 0.7,
                     "syscalls", env={**os.environ, "DOTNET_EnableDiagnostics": "0"})
    assert "DOTNET_EnableDiagnostics=1" in result.stderr
    assert_native_frames_only()


def test_the_users_own_map_serves_when_there_is_no_socket():
    with running(dotnet_builds.unknown_build(), known_stacks(10)[1], 300, "plain",
                 DOTNET_PerfMapEnabled="3") as process:
        perf_map = Path(f"/tmp/perf-{process.pid}.map")
        try:
            next(Path().glob("dotnet-diagnostic-*")).unlink()
            assert "frames are unnamed" not in attach(process.pid, 0.3)
        finally:
            perf_map.unlink()
    assert_known_stacks(mixprof_stacks(), DOTNET, 0.97, ("Plain",))


def test_a_perf_recording_finds_the_map_beside_the_jitdump():
    os.mkdir("maps")
    run("perf", "record", "-N", "-k", "1", "-g", "-F", "999", "-e", "cpu-clock", "-o", "perf.data",
        "env", "DOTNET_PerfMapEnabled=1", f"DOTNET_PerfMapJitDumpPath={Path('maps').resolve()}",
        *known_stacks(10), 0.3, "plain")
    assert sum(count for stack, count in mixprof_stacks().items() if ":Spin " in stack[-1]) > 50


def test_a_runtime_that_does_not_answer_costs_one_warning():
    with running(*known_stacks(10), 300, "plain") as silent, \
            running(*known_stacks(8), 300, "virtuals") as other:
        # The runtime serves one client at a time, and this one never finishes its request.
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(next(Path().glob(f"dotnet-diagnostic-{silent.pid}-*"))))
            client.sendall(b"DOTNET")
            log = attach(other.pid, 0.3, "-p", f"{silent.pid},{other.pid}")
        assert log.count("did not answer") == 1
        assert_known_stacks(mixprof_stacks("perf.data", "--pid", silent.pid), DOTNET, 0.97,
                            ("Plain",))
        assert_known_stacks(mixprof_stacks("perf.data", "--pid", other.pid), DOTNET, 0.97,
                            ("Virtuals",))
        attach(silent.pid, 0.3)
    assert_known_stacks(mixprof_stacks(), DOTNET, 0.97, ("Plain",))


def test_the_command_and_later_children_outlive_a_killed_recorder():
    child = " ".join(map(str, [*churn(10), "mixed"]))
    with running(MIXPROF, "record", "--", "sh", "-c", f"{child} 0 && {child} 0.1") as recorder:
        recorder.kill()
        recorder.wait()
        time.sleep(0.3)
        assert recorder.communicate(timeout=60)[0] == "done\nready\ndone\n"


@versions
@pytest.mark.sanitized
@pytest.mark.threads
def test_collections_and_loads_match_the_runtimes_own_account(version):
    output = mixprof("record", "--nettrace", "kept.nettrace", "--",
                     *installed.build_dotnet("ClrEvents.cs", version)).stdout
    counts = [int(word) for word in re.search("counts (.*)", output)[1].split()]
    runtime = summary()["runtime"]
    assert runtime["gc"]["count"] == counts[0]
    assert runtime["gc"]["generations"] == [counts[0] - counts[1], counts[1] - counts[2], counts[2]]
    assert runtime["jit"]["count"] > 0 and runtime["jit"]["total_ns"] > 0

    for start, end in re.findall(r"call (\d+) (\d+)", output):
        window = ",".join(f"{time[:-9]}.{time[-9:]}" for time in (start, end))
        pauses = summary("perf.data", "--time", window)["runtime"]["gc"]
        assert pauses["count"] == 1 and 0 < pauses["total_ns"] < int(end) - int(start)

    recording = Path("perf.data").read_bytes()
    assert b"System.Net.Mail\0" in recording and b"System.Xml.XDocument\0" in recording
    kept = mixprof("report", "-i", "kept.nettrace", "--format", "json")
    assert "cut off" not in kept.stderr
    assert "ClrEvents\0Main".encode("utf-16-le") in Path("kept.nettrace").read_bytes()
