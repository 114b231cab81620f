"""HotSpot, started before mixprof with no flags for it, and read from its memory."""

import collections
import functools
import re
import zipfile
from pathlib import Path

import pytest

import attaching
import installed
import passive
from harness import (TRUNCATED, WORKLOADS, _built_path, assert_share, both_views, build_native,
                     mixprof, mixprof_stacks, perf_samples, run)

JDKS = installed.versions("jdk")
OLDEST, NEWEST = JDKS[0], JDKS[-1]
SOURCE = WORKLOADS / "JavaStacks.java"
MAIN = "JavaStacks.main(java.lang.String[])"
LEAF = "JavaStacks.leaf(long)"
CHAIN = [MAIN, "JavaStacks.outer(long)", "JavaStacks.middle(long, java.lang.String[])", LEAF]
QUIET = "-XX:CompileCommand=quiet"
APART = (QUIET, "-XX:CompileCommand=dontinline,JavaStacks::*")
EAGER = ("-Xbatch", "-XX:CompileThresholdScaling=0.02")
MODES = {
    "interpreted": ("-Xint",),
    "c1": (*EAGER, *APART, "-XX:TieredStopAtLevel=1"),
    "c2": (*EAGER, *APART, "-XX:-TieredCompilation"),
    # Under the serial collector, which a small machine gets, the loop has no safepoint.
    "inlined": (*EAGER, "-XX:+UseG1GC"),
}

every_jdk = pytest.mark.parametrize("jdk", JDKS)


def home(jdk):
    return installed.program(jdk, "java").resolve().parents[1]


@functools.lru_cache(maxsize=None)
def classes():
    folder = _built_path(SOURCE, OLDEST).parent
    run(installed.program(OLDEST, "javac"), "-J-XX:TieredStopAtLevel=1", "-d", folder, SOURCE)
    return folder


def natives():
    include = home(OLDEST) / "include"
    return build_native("java_natives.c", "-shared", "-fPIC", f"-I{include}", f"-I{include}/linux")


def java(jdk, kind, *options):
    library = [natives()] if kind in ("deep", "damaged") else []
    return (installed.program(jdk, "java"), "-XX:-UsePerfData", "-Xmx64m", *options,
            "-cp", classes(), "JavaStacks", kind, *library)


def own_frames(stack):
    return [frame for frame in stack if re.match("(Java_)?JavaStacks[._]", frame)]


def assert_main_thread(wanted, at_least=0.99, to_its_end=True):
    """Each stack is whole and a start of `wanted`. Cut ones count, whichever thread's they are."""
    for stacks in both_views():
        judged = {stack: count for stack, count in stacks.items()
                  if own_frames(stack) or "JavaMain" in stack or TRUNCATED in stack}
        assert_share(judged, lambda stack: TRUNCATED not in stack and own_frames(stack) ==
                     wanted[:len(own_frames(stack)) or 1], at_least)
        if to_its_end:
            assert_share(judged, lambda stack: own_frames(stack) == wanted, 0.9)


def assert_lines():
    report = mixprof("report", "--lines", "--children").stdout
    for name in "leaf", "middle", "outer", "main":
        number = next(number for number, line in enumerate(SOURCE.read_text().splitlines(), 1)
                      if line.endswith(f"// {name}"))
        total = re.search(rf"([\d.]+)% +JavaStacks\.java:{number} +JavaStacks\.{name}\(", report)
        assert total and float(total[1]) >= 90, report


@every_jdk
@pytest.mark.parametrize("mode", MODES)
def test_a_chain_has_its_methods_and_lines(jdk, mode):
    passive.sample(*java(jdk, "chain", *MODES[mode]), seconds=0.5)
    assert_main_thread(CHAIN)
    assert_lines()
    tier = {"c1": "C1", "c2": "C2", "inlined": "C2"}.get(mode, mode)
    assert_share(mixprof_stacks("perf.data", "--tiers"),
                 lambda stack: tier in own_frames(stack)[-1], 0.9, among=own_frames)


@every_jdk
def test_calls_between_interpreted_and_compiled_frames_are_whole_at_every_instruction(jdk):
    pair = ["JavaStacks.fibonacci(int)", "JavaStacks.other(int, long, double)"]
    passive.sample(*java(jdk, "calls", *APART, "-XX:CompileCommand=exclude,JavaStacks::other"),
                   seconds=0.6)
    assert_main_thread([MAIN] + pair * 20, to_its_end=False)


@pytest.mark.sanitized
@every_jdk
def test_500_frames_with_a_callback_from_c_are_in_order(jdk):
    descend = ["JavaStacks.descend(int)"]
    wanted = [MAIN, *descend * 251, "JavaStacks.throughC(int)", "Java_JavaStacks_throughC",
              *descend * 250]
    passive.sample(*java(jdk, "deep", *APART), seconds=0.4)
    assert_main_thread([*wanted, LEAF], to_its_end=False)
    assert_share(mixprof_stacks(), lambda stack: LEAF in stack, 0.5, among=own_frames)


@every_jdk
def test_plugins_that_reuse_each_others_addresses_keep_their_own_names(jdk):
    passive.sample(*java(jdk, "plugins", "-XX:+UseSerialGC", QUIET,
                         "-XX:CompileCommand=dontinline,Plugin*::*"),
                   seconds=1.2, flags=("-F", "5000"))
    stacks = collections.Counter(
        (sample.comm[6:], *(frame for frame in sample.stack if frame.startswith("Plugin")))
        for sample in perf_samples() if sample.comm.startswith("plugin")
        and (TRUNCATED in sample.stack or any("lambda$runPlugin" in name for name in sample.stack)))
    assert len({stack[0] for stack in stacks}) >= 5
    assert_share(stacks, lambda stack: set(re.findall(r"\d+", " ".join(stack))) == {stack[0]},
                 0.999)
    assert_share(stacks, lambda stack: len(stack) > 1 and "getAsLong" in stack[1], 0.95)


@every_jdk
def test_javac_is_whole_and_named(jdk):
    with zipfile.ZipFile(home(jdk) / "lib/src.zip") as sources:
        files = [sources.extract(name) for name in sources.namelist()
                 if re.match(r"java.base/java/util/[\w/]*\.java$", name)]
    Path("arguments").write_text(
        " ".join(["-nowarn --patch-module java.base=java.base -d classes", *files]))
    passive.sample(*java(jdk, "javac", "-Xmx400m"), seconds=2.5)
    samples = [sample for sample in perf_samples() if sample.comm == "java"]
    assert_share(collections.Counter(sample.stack for sample in samples),
                 lambda stack: TRUNCATED not in stack and MAIN in stack, 0.98)
    frames = collections.Counter(
        (name,) for sample in samples for name, module in zip(sample.stack, sample.modules)
        if re.search("/mixprof/|/perf-|anon", module))
    assert_share(frames, lambda frame: not re.match(r"\[unknown|0x|Interpreter", frame[0]), 0.99)


def test_a_stripped_jvm_in_a_container_is_read_and_never_asked():
    library = home(NEWEST) / "lib/server/libjvm.so"
    run("strip", "-o", "stripped.so", library)
    script = f'mount --bind stripped.so "$0" && {attaching.private_tmp()} && exec "$@"'
    with attaching.running("unshare", "-mpf", "--kill-child", "--mount-proc", "sh", "-c", script,
                           library, *java(NEWEST, "chain")) as process:
        pid = attaching.only_child(process)
        attaching.attach(pid, 0.4)
        assert not list(Path(f"/proc/{pid}/root/tmp").glob(".*_pid*"))
    assert_main_thread(CHAIN)


def test_a_jvm_that_python_hosts_is_read():
    passive.sample("/usr/bin/python3", WORKLOADS / "java_host.py",
                   home(NEWEST) / "lib/server/libjvm.so", classes(), seconds=0.4)
    assert_main_thread(CHAIN)


def in_unknown_build(jdk):
    """A command's prefix, under which one field in the JVM's tables has another name."""
    library = home(jdk) / "lib/server/libjvm.so"
    Path("unknown.so").write_bytes(library.read_bytes().replace(b"_pool_holder", b"_pool_keeper"))
    return "unshare", "-m", "sh", "-c", 'mount --bind unknown.so "$0" && exec "$@"', library


def test_an_unknown_build_gets_one_message_and_no_names():
    log = passive.sample(*in_unknown_build(OLDEST), *java(OLDEST, "chain"), seconds=0.3)
    assert log.count("this build of HotSpot is not known") == 1, log
    assert_share(mixprof_stacks(), lambda stack: not own_frames(stack), 1)


@pytest.mark.sanitized
def test_an_unknown_build_that_is_chosen_by_pid_is_asked_for_its_map():
    with attaching.running(*in_unknown_build(NEWEST), *java(
            NEWEST, "chain", *MODES["c2"], "-XX:+PreserveFramePointer")) as process:
        attaching.attach(process.pid, 0.5)
        Path(f"/tmp/.java_pid{process.pid}").unlink()
        assert not Path(f"/tmp/perf-{process.pid}.map").exists()
        assert not Path(f"/tmp/.attach_pid{process.pid}").exists()
        process.kill()
        assert process.stdout.read() == "", "the signal made it print its threads"
    assert_share(mixprof_stacks(), lambda stack: own_frames(stack)[-3:] == CHAIN[1:], 0.9,
                 among=lambda stack: "JavaMain" in stack or TRUNCATED in stack)


def test_an_unknown_build_that_will_not_attach_is_not_signalled():
    Path("options").write_text("-XX:+DisableAttachMechanism")
    with attaching.running(*in_unknown_build(NEWEST), *java(
            NEWEST, "chain", "-XX:+UsePerfData", "@options")) as process:
        assert "-XX:+DisableAttachMechanism" in attaching.attach(process.pid, 0.2)
        process.terminate()
        assert process.stdout.read() == ""


@pytest.mark.sanitized
def test_junk_in_place_of_its_tables_gives_no_names():
    log = passive.sample(*java(NEWEST, "damaged"), seconds=0.3)
    assert log.count("tables are damaged") == 1, log
    assert_share(passive.managed_stacks(),
                 lambda stack: not any("(" in name and "." in name for name in stack), 1)


def test_without_bpf_the_chain_is_read_from_stack_copies():
    passive.sample(*java(NEWEST, "chain"), seconds=0.4, flags=("--unwind", "copy"))
    assert_main_thread(CHAIN)
