"""A filter applies to all that a report says, and an empty report says why it is empty."""

import os
import re
import shutil

import pytest

import installed
from agents import agent, recordings
from hand_made import EVENT, NANOSECONDS, OFF_CPU, PERF_EVENT, PID, TEXT, HandMade
from harness import build_native, mixprof, summary, wait_until
from made_up import Recording

NOTICE, RUNTIME_EVENT = 1, 2
GC = 0
CONTAINER = "3f" * 32


@pytest.mark.needs("writable cgroups")
def test_a_service_is_not_given_its_neighbours_collections(cgroup):
    for name in "managed", "native":
        (cgroup.path / name).mkdir()
    script = ('(echo 0 >"$0/managed/cgroup.procs" && shift && exec "$@" </dev/null) & '
              '(echo 0 >"$0/native/cgroup.procs" && exec "$1"); wait')
    output = mixprof("record", "--", "sh", "-c", script, cgroup.path, build_native("report_tree.c"),
                     *installed.build_dotnet("Collector.cs", 10))
    everything = summary()["runtime"]
    assert everything["gc"]["count"] == int(output.stdout.split()[1])
    for flags in ("--comms", "dotnet"), ("--cgroup", f"{cgroup.name}/managed"):
        assert summary("perf.data", *flags)["runtime"] == everything
    for flags in ("--comms", "report_tree"), ("--cgroup", f"{cgroup.name}/native"):
        assert "runtime" not in summary("perf.data", *flags)
        assert "GC pauses" not in mixprof("report", *flags).stdout


def two_services():
    """The events of each process come before its first sample. The second has none."""
    made = HandMade("cpu-clock", PERF_EVENT, NANOSECONDS, anchor=(10**9, 2 * 10**18))
    for pid, pauses in (PID, 2), (PID + 1, 5), (0, 0):
        made.entry(EVENT, 10**9, pid, pid, NOTICE, f"a note on {pid}")
        for _ in range(pauses):
            made.entry(EVENT, 10**9, pid, pid, RUNTIME_EVENT, GC, 1000, 0, "", 0)
    made.cgroup(1, f"/system.slice/docker-{CONTAINER}.scope")
    made.sample("parse", 1000, [(TEXT, "service", "shop"), (TEXT, "env", "test")], cgroup=1)
    return made.save()


@pytest.mark.sanitized
@pytest.mark.parametrize("flags", [
    "--comms app", f"--pid {PID}", f"--tid {PID}", "--cgroup /system.slice", "--container 3f3f",
    "--label env=test", "--label process=app", "--service shop",
])
def test_each_filter_of_processes_chooses_their_events_and_notes(flags):
    assert summary(two_services())["runtime"]["gc"]["count"] == 7
    chosen = summary("perf.data", *flags.split())
    assert chosen["runtime"]["gc"]["count"] == 2
    assert set(chosen["notices"]) == {"a note on 0", f"a note on {PID}"}
    for command in ("script",), ("diff", "perf.data", "perf.data"):
        notes = mixprof(*command, *flags.split()).stderr
        assert f"on {PID}\n" in notes and f"on {PID + 1}\n" not in notes


@pytest.mark.sanitized
@pytest.mark.parametrize("flags, offer", [
    ("--comms apq", "it has app; did you mean 'app'?"), ("--pid 7", "it has 100 (app)"),
    ("--tid 7", "it has 100 (app)"), ("--cpu 7", "it has 0"), ("--service x", "it has shop"),
    ("--cgroup /x", "it has /system.slice/docker-3f"), ("--container 99", "it has 3f3f3f3f3f3f"),
    ("--label env=x", "it has env=test"), ("--dsos x", "it has app"),
    ("--symbols x", "it has parse"), ("--time 5,6", "it spans --time 1.0"),
    ("--until 2001-01-01", "it spans --since 2033-05-1"),
])
def test_a_filter_that_matches_nothing_lists_what_there_is(flags, offer):
    two_services()
    for command in ("report",), ("script",), ("diff", "perf.data", "perf.data"):
        assert f"matches none of the samples in perf.data; {offer}" in mixprof(
            *command, "-q", *flags.split()).stderr


def test_filters_that_exclude_each_other_say_so():
    made = Recording("perf.data", ["serve", "other"])
    for pid, name, function in (100, "web", "serve"), (200, "batch", "other"):
        made.thread(pid, pid, name)
        made.sample([function], 0, pid=pid, tid=pid)
    made.save()
    assert "none matches them all" in mixprof("report", "--comms", "web", "--pid", 200).stderr
    assert not mixprof("report", "-q", "--comms", "web", "--pid", 100).stderr
    assert "it has web, batch" in mixprof("annotate", "--comms", "x", check=False).stderr


def test_missing_lines_are_explained():
    mixprof("record", "-o", "with.data", build_native("report_tree.c"))
    mixprof("record", "-o", "without.data", build_native("report_tree.c", "-g0"))
    assert "DWARF" not in mixprof("report", "-q", "-i", "with.data", "--lines").stderr
    for flags in ("--lines",), ("--sort", "srcfile"):
        assert re.search("such as spin in report_tree: .*build with -g",
                         mixprof("report", "-q", "-i", "without.data", *flags).stderr)
    managed = HandMade(module_kind=2)
    managed.sample("parse", 1)
    assert "record --lines" in mixprof("report", "-i", managed.save(), "--lines").stderr


@pytest.mark.needs("writable cgroups")
def test_only_a_dead_agents_file_is_called_unfinished(cgroup):
    with agent("--cgroup", cgroup.name, "--interval", "1h") as running:
        cgroup.start(build_native("report_tree.c")).wait()
        wait_until(lambda: recordings() and summary("out")["samples"])
        assert not mixprof("report", "-q", "-i", "out").stderr
        assert "is being recorded" in mixprof("report", "-i", "out").stderr
        shutil.copy(recordings()[0], "copy.data")
        assert "was killed" in mixprof("report", "-q", "-i", "copy.data").stderr
        running.process.kill()
        running.process.wait()
    with agent("--cgroup", cgroup.name, "--interval", "1h"):
        assert mixprof("report", "-q", "-i", "out").stderr.count("was killed") == 1


def spike(seconds):
    """A sample every hundredth of the time, and 300 more just after the middle."""
    made = HandMade("cpu-clock", PERF_EVENT, NANOSECONDS, anchor=(1000 * 10**9, 2 * 10**18))
    for step in range(100):
        for leaf in ["parse"] + ["draw"] * 300 * (step == 55):
            made.sample(leaf, 1000, time=1000 * 10**9 + step * seconds * 10**7)
    return made.save()


@pytest.mark.parametrize("seconds, flags, step", [
    (1, (), 0.1), (600, (), 10), (600, ("--time-quantum", "100s"), 100),
    (1, ("--time-quantum", "50000us"), 0.05), (600, ("--time", "1300,1340"), 1),
])
def test_sorting_by_time_shows_when_a_spike_was(seconds, flags, step):
    text = mixprof("report", "-i", spike(seconds), "--sort", "time", *flags,
                   env={**os.environ, "TZ": "EAST-5"}).stdout
    rows = [(float(share), float(start), clock)
            for share, start, clock in re.findall(r"([\d.]+)% +([\d.]+) \((\S+)\)", text)]
    assert [row[1] for row in rows] == sorted({row[1] for row in rows})
    _, start, clock = max(rows)
    assert start <= 1000 + 0.55 * seconds < start + step
    in_json = summary("perf.data", "--sort", "time", *flags)["rows"]
    assert {row["step_ns"] for row in in_json} == {round(step * 1e9)}
    peak = max(row["self_samples"] for row in in_json)
    assert summary("perf.data", "--time", f"{start},{start + step - 1e-6:.6f}")["samples"] == peak
    assert (summary("perf.data", "--since", f"{clock}+0500")["samples"]
            == summary("perf.data", "--time", f"{start},")["samples"])


@pytest.mark.sanitized
def test_a_long_wait_is_spread_over_its_steps_of_time():
    made = HandMade("offcpu-time", OFF_CPU, NANOSECONDS)
    made.sample("parse", 2_250_000_000, time=13 * 10**9)
    flags = "--sort", "time", "--time-quantum"
    rows = summary(made.save(), *flags, "1s")["rows"]
    assert [row["self"] for row in rows] == [250_000_000, 10**9, 10**9]
    assert "longer --time-quantum" in mixprof("report", *flags, "1us", check=False).stderr
