"""The hook by itself, with no recorder."""

import collections
import os
import resource
import subprocess
import time
from pathlib import Path

import pytest

from harness import background, build_mono, parse_perf_script, PERF_SCRIPT, run, wait_until
from mono_files import HOOK, KINDS, hook_environment, mono_command, only, read_events, read_loads

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


def run_events(version="6.8", options="", **more):
    environment = hook_environment(options)
    if version == "host":
        environment["LD_PRELOAD"] = str(HOOK)
    return run(*mono_command(version), build_mono("RuntimeEvents.cs"), env=environment, **more)


def names_in(path):
    return {load.name for load in read_loads(path)}


def test_it_links_only_libc():
    needed = [line for line in run("readelf", "-d", HOOK).stdout.splitlines() if "(NEEDED)" in line]
    assert len(needed) == 1 and "libc.so.6" in needed[0]


@pytest.mark.parametrize("version", ["6.8", "6.12", "host"])
def test_events_match_the_runtimes_own_counts(version):
    lines = [line.split() for line in run_events(version).stdout.splitlines()]
    header, events = read_events(only("mixprof-*.events"))
    named = collections.defaultdict(list)
    for event in events:
        named[event.kind].append(event.name)
    pauses = [event for event in events if event.kind == "gc"]

    assert set(named) == {*KINDS, "unload"} and header.dropped == 0
    assert [sum(pause.value == generation for pause in pauses)
            for generation in (0, 1)] == [int(count) for count in lines[-1][1:]]
    for _, generation, start, end in lines[:-1]:
        inside = [pause for pause in pauses
                  if int(start) < pause.time - pause.extent < pause.time < int(end)]
        assert [pause.value for pause in inside] == [int(generation)]
    assert named["domain_unload"] == ["guest"] and "guest" in named["domain_load"]
    assert named["assembly_load"].count("System.Numerics") == 1
    assert named["assembly_unload"] == ["System.Numerics"]
    assert "System.Numerics.BigInteger" in set(named["class_load"]) & set(named["class_unload"])
    assert named["jit"].count("Shop.Cart:Total (int)") == 1
    worker, = {event.tid for event in events if event.name == "named from outside"}
    assert [event.kind for event in events if event.tid == worker and event.kind in (
        "thread_start", "thread_end")] == ["thread_start", "thread_end"]


def test_a_generic_method_is_described_for_aot_profiles():
    run_events()
    _, events = read_events(only("mixprof-*.events"))
    details = {event.name: event.detail for event in events if event.detail}
    detail, = (detail for name, detail in details.items() if ":Price<double>" in name)
    assembly = run("monodis", "--module", build_mono("RuntimeEvents.cs")).stdout
    mvid = assembly[assembly.index("{") + 1:assembly.index("}")].encode()

    assert detail.startswith(b"M\1\0RuntimeEvents\0" + mvid + b"\0Shop\0Cart/Line`1\0\1\1mscorlib")
    assert detail.endswith(b"\0System\0Int32\0\0\1\1System\0Double\0\0"
                           b"\2Price\0int(System.Collections.Generic.List`1<int>,double)\0")
    assert details["System.GC:Collect (int)"].startswith(b"M\1\0mscorlib\0")
    assert not any(name.startswith("(wrapper runtime-invoke)") for name in details)


def test_the_jitdump_has_every_kind_of_code_once_and_source_lines():
    program = build_mono("RuntimeEvents.cs", "-debug")
    run("mono", program, env=hook_environment("lines"))
    loads = read_loads(only("jit-*.dump"))
    total, = (load for load in loads if load.name == "Shop.Cart:Total (int)")
    source = Path(total.lines[0][2]).read_text().splitlines()

    assert {"System.GC:Collect (int)", "(trampoline) generic_trampoline_jit",
            "(wrapper managed-to-native) Shop.Program:clock_gettime (int,long[])",
            "(trampoline) exception handling"} <= {load.name for load in loads}
    assert len({(load.start, load.name) for load in loads if "Shop" in load.name}) == sum(
        "Shop" in load.name for load in loads)
    assert any("Price(items, 0.5)" in source[line - 1] for _, line, _ in total.lines)
    assert all(0 <= address - total.start < total.size for address, _, _ in total.lines)
    assert {path.stat().st_mode & 0o777 for path in Path().glob("*-*.*")} == {0o600}


def test_stock_perf_injects_the_jitdump():
    run("perf", "record", "-k", "1", "-e", "cpu-clock", "-g", "-o", "perf.data", "--", "mono",
        build_mono("KnownStacks.cs"), "0.5", "plain", env=hook_environment())
    run("perf", "inject", "--jit", "-i", "perf.data", "-o", "named.data")
    samples = parse_perf_script(run("perf", *PERF_SCRIPT, "-i", "named.data").stdout)
    leaves = collections.Counter(sample.stack[-1] for sample in samples if sample.stack)
    assert leaves.most_common(1)[0][0] == "Known.Work:Spin (int)"


def test_a_missing_folder_and_a_file_size_limit_do_no_harm():
    assert run_events(options="folder=/no/such/folder").stderr == ""
    assert not list(Path().iterdir())

    limit = (20000, 20000)
    run_events(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    assert read_events(only("mixprof-*.events"))[0].dump_error == 27


def test_a_full_disk_only_delays_the_files():
    """The disk is a small tmpfs that only the program's mount namespace has."""
    Path("disk").mkdir()
    script = ('mount -t tmpfs -o size=8m none disk && head -c 8150k /dev/zero > disk/filler && '
              'exec mono "$0" dynamic 0 100')
    with background("unshare", "-m", "sh", "-c", script, build_mono("Churn.cs"),
                    env=hook_environment(f"folder={Path.cwd()}/disk"), **PIPES) as mono:
        assert mono.stdout.readline() == "ready\n"
        disk = Path(f"/proc/{mono.pid}/root{Path.cwd()}/disk")
        dump, events = disk / f"jit-{mono.pid}.dump", disk / f"mixprof-{mono.pid}.events"
        wait_until(lambda: read_events(events)[0].dump_error == 28)
        (disk / "filler").unlink()
        wait_until(lambda: "Churn.Program:RunDynamic (int,int)" in names_in(dump))
        wait_until(lambda: read_events(events)[0][-3:] == (0, 0, 0))
        assert "Churn.Program:Main (string[])" in names_in(dump)
        assert "done" in mono.communicate()[0]


def test_names_that_others_hold_are_left_alone():
    Path("precious").write_text("kept")
    run("sh", "-c", 'ln -s precious jit-$$.dump; mkdir mixprof-$$.events; exec mono "$0"',
        build_mono("RuntimeEvents.cs"), env=hook_environment())
    assert Path("precious").read_text() == "kept"
    assert "Shop.Cart:Total (int)" in names_in(only("mixprof-mono-*/jit-*.dump"))


def test_a_forked_daemon_gets_files_of_its_own():
    run(*mono_command("host"), build_mono("KnownStacks.cs"), "0", "plain",
        env=dict(hook_environment(), LD_PRELOAD=str(HOOK), HOST_FORKS="1"))
    parent, child = sorted(map(read_loads, Path().glob("jit-*.dump")), key=len)
    assert {load.name for load in parent} < {load.name for load in child}
    assert "Known.Work:Spin (int)" in {load.name for load in child}
    assert len({load.pid for load in child}) == 1 and child[0].pid != parent[0].pid


def test_files_stay_small_and_keep_what_is_live():
    with background("mono", build_mono("Churn.cs"), "domains", "0", "20",
                    env=hook_environment("slack=1000"), **PIPES) as mono:
        assert mono.stdout.readline() == "ready\n"
        dump, events = Path(f"jit-{mono.pid}.dump"), Path(f"mixprof-{mono.pid}.events")
        os.link(dump, "first")
        os.link(events, "first.events")
        wait_until(lambda: read_events(events)[0].generation)
        old, new = read_loads("first"), read_loads(dump)
        assert "done" in mono.communicate()[0]

    old_events = read_events("first.events")[1]
    unloads = [event for event in old_events if event.kind == "unload"]

    def unload_time(load):
        return min((unload.time for unload in unloads if unload.time > load.time
                    and 0 <= load.start - unload.value < unload.extent), default=None)

    kept = {(load.time, load.start) for load in new}
    lasting = [load for load in old if "Churn.Program" in load.name and not unload_time(load)]
    dead = [load for load in old if "Burn" in load.name and unload_time(load)]
    assert old_events[-1].kind == "next" and lasting and dead
    assert all((load.time, load.start) in kept for load in lasting)
    assert not any((load.time, load.start) in kept for load in dead)
    assert sum(event.kind == "heap_size" for event in old_events) in range(3, 60)


def test_tidying_removes_only_what_ended_hooks_left():
    run_events()
    Path("jit-1.dump").write_text("another runtime's")
    abandoned = {only("mixprof-*.events"), *Path().glob("jit-??*.dump")}
    churn = ["mono", build_mono("Churn.cs"), "dynamic", "0", "100"]
    with background(*churn, env=hook_environment(), **PIPES) as living:
        living.stdout.readline()
        living.send_signal(19)
        os.waitpid(living.pid, os.WUNTRACED)
        before = set(Path().iterdir())
        for path in before:
            os.utime(path, (time.time() - 100,) * 2)
        with background(*churn, env=hook_environment("tidy"), **PIPES):
            wait_until(lambda: not abandoned & set(Path().iterdir()))
        assert before - abandoned <= set(Path().iterdir())
