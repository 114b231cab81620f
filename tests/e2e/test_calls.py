"""Records allocations, leaks, waits for locks and throws, in programs that make known amounts."""

import collections
import contextlib
import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

import installed
import pyroscope
from agents import without_proxies
from attaching import running, session_threads, thread_names
from harness import (MIXPROF, TRUNCATED, WORKLOADS, assert_share, background, build_mono,
                     build_native, mixprof, mixprof_stacks, perf_samples, run, summary, wait_until)
from mono_files import hook_environment, mono_command

MIB = 1 << 20
ALLOCATORS = {"jemalloc": "libjemalloc.so.2", "tcmalloc": "libtcmalloc_minimal.so.4"}
FAMILY = {"grow_block": 30 * MIB, **{f"use_{name}": 10 * MIB for name in (
    "malloc", "calloc", "realloc", "memalign", "aligned_alloc", "posix_memalign", "mmap")}}


def native(build="glibc", source="memory.c"):
    if build == "musl":
        return [build_native(source, compiler="musl-gcc")]
    compiler = "g++" if source.endswith("pp") else "gcc"
    flags = {"static": ["-static"], **{name: ["-Wl,--no-as-needed", f"-l:{file}"]
                                       for name, file in ALLOCATORS.items()}}
    return [build_native(source, *flags.get(build, []), compiler=compiler)]


def managed(runtime):
    if runtime.startswith("dotnet"):
        version = int(runtime.removeprefix("dotnet"))
        return installed.build_dotnet("Memory.cs", version, *["-define:HAS_LOCK"][:version >= 9])
    return [*mono_command(runtime.removeprefix("mono")), build_mono("Memory.cs")]


MANAGED = ["mono6.8", "mono6.12", *(f"dotnet{version}" for version in installed.DOTNET_VERSIONS)]


def has_session(pid):
    return session_threads(pid) not in (1, 2)


@contextlib.contextmanager
def attached(event, process, *flags):
    """A recorder whose probes and sessions are in place."""
    Path("perf.data").unlink(missing_ok=True)
    with background(MIXPROF, "record", "-e", event, "-p", process.pid, *flags,
                    stderr=subprocess.PIPE, text=True) as recorder:
        # It writes its first round only after it has described and probed the process.
        wait_until(lambda: "/threads/" in str(MIXPROF) or
                   "mixprof-write" in thread_names(recorder.pid))
        wait_until(lambda: Path(f"/proc/{recorder.pid}/wchan").read_text().endswith("poll")
                   or "epoll" in Path(f"/proc/{recorder.pid}/wchan").read_text())
        wait_until(lambda: has_session(process.pid))
        yield recorder


def step(process):
    """Lets a waiting workload work. Returns what it printed."""
    process.stdin.write("\n")
    process.stdin.flush()
    return "".join(iter(process.stdout.readline, "done\n"))


def record(event, command, how="launched"):
    """Returns the workload's output and the recorder's."""
    if how == "launched":
        result = mixprof("record", "-e", event, "--", *command)
        return result.stdout.removesuffix("done\n"), result.stderr
    with running(*command, "wait", env=hook_environment()) as process:
        with attached(event, process) as recorder:
            # Mono's hook looks for the probe five times a second.
            time.sleep(0.5 if "mono" in str(command[0]) else 0)
            output = step(process)
            recorder.send_signal(signal.SIGINT)
            log = recorder.communicate(timeout=60)[1]
        assert recorder.returncode == 0, log
        process.communicate("\n", timeout=60)
    assert process.returncode == 0
    return output, log


def table(event, keys="sym,type", *flags, path="perf.data"):
    """Self period by the keys' values, with a function's bare name."""
    text = mixprof("report", "-i", path, "-e", event, "-s", keys, "-t", "\t", "--no-children",
                   "--show-total-period", *flags).stdout
    rows = collections.Counter()
    for line in text.splitlines():
        if line and not line.startswith("#"):
            _, period, *values = line.split("\t")
            if keys.startswith("sym"):
                values[0] = re.sub(r" ?\(.*\)$", "", values[0]).rpartition(":")[2]
            rows[tuple(values)] += int(period)
    return rows


def assert_whole(root, *flags, minimum=50):
    assert_share(mixprof_stacks("perf.data", *flags), lambda stack: stack[0] != TRUNCATED and (
        root is None or any(root in frame for frame in stack)), 0.99, minimum=minimum)


def assert_split(small, large, total):
    rows = table("alloc")
    assert sum(rows.values()) == pytest.approx(total, rel=0.1)
    assert rows[small] / sum(rows.values()) == pytest.approx(0.75, abs=0.05)
    assert rows[large] / sum(rows.values()) == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize("build, how", [
    *((build, "launched") for build in ("glibc", "musl", *ALLOCATORS)),
    pytest.param("glibc", "attached", marks=pytest.mark.sanitized)])
def test_c_allocations_are_shared_by_bytes_and_counted(build, how):
    log = record("alloc", [*native(build), "split"], how)[1]
    assert ("microseconds to each malloc" in log) == (how == "attached")
    assert_split(("small_blocks", "malloc"), ("large_block", "malloc"), 80e6)
    assert table("alloc-objects")["small_blocks", "malloc"] == pytest.approx(300000, rel=0.05)
    assert_whole("main")


@pytest.mark.parametrize("build, how", [
    *((build, how) for build in ("glibc", "musl", *ALLOCATORS) for how in ("launched", "attached")),
    ("static", "launched")])
def test_each_function_counts_once_and_its_free_is_seen(build, how):
    record("alloc", [*native(build), "family"], how)
    # An allocator's own start-up may be sampled too.
    assert {name: size for (name,), size in table("alloc", "sym").items()
            if name in FAMILY or size > 2 * MIB or "_only" in name or "ask_" in name} == FAMILY
    assert table("alloc")["use_mmap", "mmap"] == 10 * MIB
    assert not {name for name, in table("alloc", "sym", "--live")} & set(FAMILY)


@pytest.mark.parametrize("how", ["launched", "attached"])
def test_a_forked_child_is_followed(how):
    record("alloc", [*native(), "fork"], how)
    assert table("alloc", "sym")["grow_block", ] == FAMILY["grow_block"]


@pytest.mark.parametrize("build, how", [
    pytest.param("glibc", "launched", marks=pytest.mark.sanitized), ("glibc", "attached"),
    ("jemalloc", "launched"), ("jemalloc", "attached"), ("tcmalloc", "launched"),
    ("static", "launched")])
def test_cxx_news_and_throws_are_exact(build, how):
    output = record("alloc,exception", native(build, "memory.cpp"), how)[0]
    assert "caught bad_alloc" in output
    assert table("alloc")["use_new", "new"] == 40 * MIB
    throws = table("exception")
    assert throws["throw_standard", "std::runtime_error"] == 7500
    assert throws["throw_own", "shop::Missing<int>"] == 2500
    assert sum(throws.values()) == 10001
    assert_whole("main", "-e", "exception")


def test_a_cxx_runtime_that_only_a_plug_in_sees_is_found():
    plug_in = build_native("memory.cpp", "-shared", "-fPIC", compiler="g++")
    script = f"import ctypes; assert ctypes.CDLL('{plug_in}').work() == 10000"
    record("alloc,exception", ["/usr/bin/python3", "-c", script])
    assert table("alloc")["use_new", "new"] == 40 * MIB
    assert table("exception")["throw_own", "shop::Missing<int>"] == 2500


@pytest.mark.parametrize("how", ["launched", "attached"])
def test_a_c_leak_is_all_that_stays_live(how):
    record("alloc/period=100000/", [*native(), "leak"], how)
    assert table("alloc", "sym").most_common(1)[0][0] == ("make_request",)
    live = table("alloc", "sym,age", "--live")
    assert {name for name, _ in live if "request" in name} == {"leak_request"}
    assert sum(live.values()) == pytest.approx(10e6, rel=0.4)
    rows = [line for line in mixprof("report", "--live").stdout.splitlines() if line[:2] == "  "]
    age = "at exit$" if how == "launched" else r"(1 (to 10 )?s|at exit)$"
    assert rows[0].endswith(" leak_request") and any(re.search(age, row) for row in rows)
    assert "make_request" not in mixprof("script", "--live").stdout


def test_a_mono_leak_is_the_first_live_row():
    record("alloc/period=100000/", [*managed("mono6.8"), "leak"])
    assert table("alloc").most_common(1)[0][0] == ("MakeRequest", "Shop.Request")
    live = table("alloc", "sym,type", "--live")
    assert live.most_common(1)[0][0] == ("LeakRequest", "Shop.Request")
    assert live["LeakRequest", "Shop.Request"] == pytest.approx(200000 * 80, rel=0.4)


@pytest.mark.parametrize("runtime, how", [
    *((runtime, "launched") for runtime in MANAGED), ("mono6.8", "attached"),
    pytest.param("dotnet10", "attached", marks=pytest.mark.sanitized)])
def test_managed_allocations_have_their_types(runtime, how):
    record("alloc", [*managed(runtime), "split"], how)
    assert_split(("SmallObjects", "Shop.Small"), ("LargeArrays", "System.Byte[]"), 800e6)
    assert table("alloc-objects")["SmallObjects", "Shop.Small"] == pytest.approx(12.5e6, rel=0.1)
    assert_whole(None)
    assert_whole("Memory:Main", "--label", "type=Shop.Small")
    if runtime.startswith("dotnet"):
        assert "mixprof heap --diff" in mixprof("report", "--live").stderr


@pytest.mark.parametrize("jdk", installed.versions("jdk"))
def test_java_allocations_have_their_types(jdk):
    run("javac", "--release", 11, "-d", ".", WORKLOADS / "Memory.java")
    with running(installed.program(jdk, "java"), "-Xmn16m", "Memory") as process:
        with attached("alloc", process) as recorder:
            step(process)
            recorder.send_signal(signal.SIGINT)
            recorder.communicate(timeout=60)
    rows = table("alloc")
    assert sum(rows.values()) == pytest.approx(800e6, rel=0.1)
    # HotSpot tells only of the object that did not fit its thread's buffer.
    assert [row for row, _ in rows.most_common(2)] == [
        ("Memory.smallObjects", "Memory$Small"), ("Memory.largeArrays", "byte[]")]
    assert_whole("Memory.main", "--label", "type=byte[]", minimum=20)


@pytest.mark.parametrize("runtime, how", [*((runtime, "attached") for runtime in MANAGED),
                                          ("mono6.8", "launched")])
def test_managed_throws_are_exact(runtime, how):
    record("exception", [*managed(runtime), "throw"], how)
    throws = table("exception")
    assert throws.pop(("ThrowStandard", "System.InvalidOperationException")) == 7500
    assert throws.pop(("ThrowOwn", "Shop.OutOfStock")) == 2500
    # Mono throws as it starts if it does not know the locale.
    assert {kind for _, kind in throws} <= {"System.Globalization.CultureNotFoundException"}
    assert_whole("Memory:Main")


def assert_waits(output, count):
    waits = table("lock", "sym,lock")
    lines = [line.split() for line in output.splitlines()]
    assert len(lines) == count
    for function, lock, waited in lines:
        (name, address), = (row for row in waits if row[0] == function)
        assert waits.pop((name, address)) == pytest.approx(int(waited), rel=0.05)
        # A read-write lock has several futexes.
        assert int(address, 16) and (lock == "0" or 0 <= int(address, 16) - int(lock, 16) < 56)
    return waits


@pytest.mark.alone
@pytest.mark.sanitized
@pytest.mark.parametrize("build, how", [("glibc", "launched"), ("glibc", "attached"),
                                        ("musl", "launched"), ("static", "launched")])
def test_waits_for_futex_locks_count_and_other_waits_do_not(build, how):
    rest = assert_waits(record("lock", [*native(build), "contend"], how)[0], 3)
    assert sum(rest.values()) < 20e6
    assert_whole(None, minimum=30)


@pytest.mark.alone
@pytest.mark.parametrize("runtime", MANAGED)
def test_waits_for_monitors_count_once(runtime):
    output = record("lock", [*managed(runtime), "contend"], "attached")[0]
    rest = assert_waits(output, 1 + (runtime in ("dotnet9", "dotnet10")))
    assert sum(rest.values()) < 60e6


def test_locks_are_a_part_of_the_time_off_the_cpu():
    mixprof("record", "-e", "cpu-clock,lock", "--off-cpu", "--label", "zone=a",
            *native(), "contend")
    blocked = mixprof_stacks("perf.data", "--off-cpu", "--label", "wait=lock", weight="period")
    assert table("lock", "sym,zone")["wait_for_mutex", "a"] == pytest.approx(sum(
        period for stack, period in blocked.items() if "wait_for_mutex" in stack), rel=0.02)
    assert any("wait_for_work" in stack for stack in mixprof_stacks("perf.data", "--off-cpu"))


def test_a_killed_recorder_leaves_no_probe():
    def ask(process):
        process.stdin.write("\n")
        process.stdin.flush()
        return process.stdout.readline()

    with running(*native(), "probe", "wait") as process:
        process.stdin.write("\n")
        assert ask(process) == "clean\n"
        with attached("alloc,exception,lock", process):
            assert ask(process) == "probed\n"
        assert ask(process) == "clean\n"


@pytest.mark.parametrize("runtime", ["mono6.8", "dotnet10"])
def test_a_runtime_runs_on_after_a_kill(runtime):
    with running(*managed(runtime), "split", "wait", env=hook_environment()) as process:
        with attached("alloc,exception,lock", process):
            time.sleep(0.3)
        step(process)
        process.communicate("\n", timeout=60)
    assert process.returncode == 0


def test_every_output_has_the_bytes_and_the_objects():
    record("alloc", [*native(), "family"])
    events = {event["name"]: event for event in summary()["events"]}
    total = events["alloc"]["period"]
    assert (events["alloc"]["period_unit"], events["alloc-objects"]["period_unit"]) == (
        "bytes", "occurrences")
    assert sum(sample.period for sample in perf_samples() if sample.event == "alloc") == total
    assert any(sample.stack[-1] == "use_calloc" for sample in perf_samples())
    assert not mixprof("report", "-q", "-o", "a.folded").stderr
    mixprof("report", "-o", "a.pprof")
    raw = run(installed.pprof(), "-raw", "a.pprof").stdout
    assert "alloc/bytes[dflt]" in raw and "alloc-objects/count" in raw and "type:[mmap]" in raw
    mixprof("report", "-o", "a.html")
    assert '"unit":"bytes"' in Path("a.html").read_text().replace(" ", "")
    mixprof("record", "-o", "other.data", "-e", "alloc", *native(), "split")
    difference = json.loads(mixprof("diff", "--format", "json", "perf.data", "other.data").stdout)
    assert (difference["period_unit"], difference["before"]) == ("bytes", total)


def test_top_shows_allocations():
    assert "grow_block" in mixprof("top", "--stdio", "-e", "alloc", *native(), "family").stdout


def test_the_agent_stores_and_pushes_allocations_and_finds_leaks_across_files():
    with pyroscope.Server().serving() as server:
        mixprof("agent", "--dir", "out", "--push", server.url, "--max-cpu", 100, "--interval",
                "250ms", "-e", "alloc", "sh", "-c", '"$0" leak; sleep 0.6; "$0" leak', *native(),
                env=without_proxies())
    assert not server.refusals and len(list(Path("out").glob("*.data"))) > 1
    pushed = sum(period for profile in server.profiles if ":alloc_space:bytes" in profile.type
                 for _, _, period in profile.stacks)
    assert pushed == sum(table("alloc", path="out").values()) == pytest.approx(2e9, rel=0.1)
    assert table("alloc", "sym", "--live", path="out").most_common(1)[0][0] == ("leak_request",)


def test_a_dotnet_sample_knows_its_cgroup(cgroup):
    mixprof("record", "-e", "alloc", "sh", "-c", f'echo $$ > {cgroup.path}/cgroup.procs; exec "$@"',
            "sh", *managed("dotnet10"), "split")
    assert table("alloc", "sym", "--cgroup", cgroup.name)["SmallObjects", ] > 500e6


@pytest.mark.sanitized
def test_monos_own_log_is_read_as_the_same_events():
    def log(options, mode):
        Path("log.mlpd").unlink(missing_ok=True)
        return run("mono", f"--profile=log:{options},output=log.mlpd", build_mono("Memory.cs"),
                   mode).stdout.removesuffix("done\n")

    log("alloc,exception", "throw")
    throws = table("exception", path="log.mlpd")
    assert throws["ThrowOwn", "Shop.OutOfStock"] == 2500
    assert throws["ThrowStandard", "System.InvalidOperationException"] == 7500
    size, count = re.search(r"(\d+) +(\d+) +\d+ Shop.OutOfStock\n",
                            run("mprof-report", "--reports=alloc", "log.mlpd").stdout).groups()
    assert table("alloc", path="log.mlpd")["ThrowOwn", "Shop.OutOfStock"] == int(size)
    assert table("alloc-objects", "type", path="log.mlpd")["Shop.OutOfStock", ] == int(count)
    waited = int(log("monitor", "contend").split()[2])
    assert table("lock", "sym", path="log.mlpd")["WaitForMonitor", ] == pytest.approx(
        waited, rel=0.2)


@pytest.mark.sanitized
@pytest.mark.parametrize("version, keywords", [(8, 0x1), (10, 0x1), (10, 0x80000000001)])
def test_dotnets_own_trace_is_read_as_the_same_events(version, keywords):
    def trace(mode):
        return run(*managed(f"dotnet{version}"), mode, env=dict(
            os.environ, DOTNET_EnableEventPipe="1", DOTNET_EventPipeOutputPath="a.nettrace",
            DOTNET_EventPipeConfig=f"Microsoft-Windows-DotNETRuntime:{keywords | 0xc018:x}:5",
        )).stdout

    trace("split")
    rows = table("alloc", path="a.nettrace")
    assert rows["SmallObjects", "Shop.Small"] == pytest.approx(600e6, rel=0.1)
    assert rows["LargeArrays", "System.Byte[]"] == pytest.approx(200e6, rel=0.1)
    if keywords == 0x1:
        trace("throw")
        assert table("exception", path="a.nettrace")["ThrowOwn", "Shop.OutOfStock"] == 2500
        waited = int(trace("contend").split()[2])
        assert table("lock", "sym", path="a.nettrace")["WaitForMonitor", ] == pytest.approx(
            waited, rel=0.2)


def test_monos_counters_reach_mprof_report():
    mixprof("record", *managed("mono6.8"), "split")
    mixprof("report", "-o", "out.mlpd")
    counters = run("mprof-report", "--reports=counters", "--verbose", "out.mlpd").stdout
    minor = int(re.search(r"Minor GC collections +: (\d+)", counters)[1])
    assert minor >= summary()["runtime"]["gc"]["generations"][0] > 50
    assert re.search(r"Compiled methods +: [1-9]", counters)


@pytest.mark.parametrize("arguments, message", [
    (("record", "-e", "alloc/freq=9/", "true"), "a period in bytes"),
    (("record", "-e", "lock/period=9/", "true"), "takes no rate"),
    (("record", "-e", "exception:u", "true"), "takes no modifiers"),
    (("record", "-e", "{alloc,cpu-clock}", "true"), "cannot be part of a group"),
    (("record", "-e", "alloc,alloc", "true"), "given twice"),
    (("record", "-e", "aloc", "true"), "did you mean 'alloc'"),
    (("report", "--live"), "record -e alloc"),
    (("report", "--live", "-i", "-"), "needs a file")])
def test_a_mistake_is_named(arguments, message):
    mixprof("record", "true")
    result = mixprof(*arguments, check=False, stdin=subprocess.DEVNULL)
    assert result.returncode and message in result.stderr


def test_a_mono_without_the_hook_is_said_to_lack_its_events():
    log = mixprof("record", "--no-inject", "-e", "exception", *managed("mono6.8"), "contend").stderr
    assert "monitors and exceptions are missing" in log


def test_without_bpf_dotnet_still_reports_and_the_rest_is_said_to_be_missing():
    log = mixprof("record", "--unwind", "copy", "-e", "alloc", *managed("dotnet10"), "split").stderr
    assert "without BPF, only .NET" in log
    assert_split(("SmallObjects", "Shop.Small"), ("LargeArrays", "System.Byte[]"), 800e6)


def test_a_plug_in_may_jump_to_new():
    Path("p.cpp").write_text('extern "C" char *make() { return new char[100]; }')
    run("g++", "-O2", "-shared", "-fPIC", "p.cpp", "-o", "p.so")
    record("alloc", ["/usr/bin/python3", "-c", "import ctypes; ctypes.CDLL('./p.so').make()"])


def test_the_hook_leaves_the_loader_alone():
    Path("p.c").write_text("""#include <pthread.h>\n#include <stdlib.h>
        static void *work(void *block) { posix_memalign(&block, 64, 64); return block; }
        __attribute__((constructor)) static void start(void)
        { pthread_t thread; pthread_create(&thread, 0, work, 0); pthread_join(thread, 0); }""")
    Path("a.c").write_text("""#include <dlfcn.h>\n#include <stdlib.h>
        int main(void) { dlopen("./p.so", RTLD_NOW); dlopen("absent", RTLD_NOW);
                         return !aligned_alloc(64, 64) || !dlerror(); }""")
    run("gcc", "-shared", "-fPIC", "p.c", "-o", "p.so")
    run("gcc", "a.c")
    mixprof("record", "-e", "alloc", "./a.out", timeout=30)


def test_a_program_that_sets_its_title_is_not_probed_as_well():
    assert "probing" not in record("alloc", ["perl", "-e", "$0 = 'x' x 9999; sleep 1"])[1]


def test_boehm_runs_on_while_its_allocations_are_sampled():
    mixprof("record", "-e", "alloc", *managed("monoboehm"), "split", timeout=60)
    assert "Shop.Small" in mixprof("report", "--sort", "type").stdout
