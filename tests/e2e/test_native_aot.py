"""NativeAOT programs: their names, lines, events and heaps."""

import json
import os
import re
import shutil

import pytest

import known_stacks
from attaching import running
from dotnet_tools import native_aot
from harness import MIXPROF, assert_share, build_native, mixprof, mixprof_stacks, run, summary
from test_calls import attached, step
from test_heap import heap


@pytest.mark.sanitized
def test_names_come_from_a_separate_debug_file_and_the_missing_setting_is_named():
    shutil.copy(build_native("native_aot.c", "-rdynamic"), "shop")
    run("objcopy", "--only-keep-debug", "shop", "shop.dbg")
    run("objcopy", "--strip-all", "--add-gnu-debuglink=shop.dbg", "shop")
    assert "<EventSourceSupport>true" in mixprof("record", "./shop").stderr
    os.unlink("shop.dbg")
    assert_share(mixprof_stacks(), lambda stack: stack[-4:] == (
        "main", "<Module>:StartupCodeMain", "Shop.Cart:Pay", "Shop.Box<int>:Spin"), 0.95)
    assert re.search(r"dotnet\s", mixprof("report", "--sort", "runtime").stdout)


@pytest.mark.parametrize("unwind", ["bpf", "copy"])
def test_known_stacks_have_csharp_names_and_lines(unwind):
    mixprof("record", "--unwind", unwind, native_aot("KnownStacks.cs"), 3)
    known_stacks.assert_known_stacks(mixprof_stacks(), known_stacks.NATIVE_AOT, 0.99)
    assert re.search(r"% +KnownStacks.cs:\d+ +Known.Work:Spin", mixprof("report", "--lines").stdout)


def test_async_methods_have_their_own_names():
    mixprof("record", native_aot("StateMachines.cs"), 1)
    frames = {frame for stack in mixprof_stacks() for frame in stack}
    assert {"Shop.Cart:Pay", "Shop.Cart:Items"} <= frames
    assert not [frame for frame in frames if frame.startswith("Shop") and "MoveNext" in frame]


@pytest.mark.parametrize("how", ["launched", "attached"])
def test_the_count_of_collections_is_the_runtimes(how):
    program = native_aot("Collector.cs")
    with running(*[MIXPROF, "record", "-q"] * (how == "launched"), program) as process:
        if how == "launched":
            count = step(process)
            process.communicate("\n")
        else:
            with attached("exception", process) as recorder:
                count = step(process)
                process.communicate("\n")
                recorder.wait()
    assert summary()["runtime"]["counts"]["gc"] == int(count) >= 20


def test_allocations_have_their_types():
    mixprof("record", "-e", "alloc", native_aot("Memory.cs"), "split")
    rows = json.loads(mixprof("report", "--format", "json", "--sort", "type").stdout)["rows"]
    assert [row["labels"]["type"] for row in rows[:2]] == ["Shop.Small", "System.Byte[]"]


def test_a_heap_has_its_types():
    with running(native_aot("Memory.cs"), "hold", "wait", 100000) as process:
        snapshot = heap("-p", process.pid)
    assert (snapshot["types"][0]["name"], snapshot["types"][0]["objects"]) == ("Shop.Kept", 100000)
    # Only the types that the runtime makes as it runs have no symbol.
    assert sum(row["objects"] for row in snapshot["types"] if row["name"].startswith("[type")) < 50


def test_without_eventpipe_the_setting_is_named():
    with running(native_aot("Memory.cs", False), "hold", "wait", 2) as process:
        assert "<EventSourceSupport>" in mixprof("heap", "-p", process.pid, check=False).stderr
        log = mixprof("record", "-p", process.pid, "--duration", 1).stderr
        assert "<EventSourceSupport>" in log
