"""CPython's stacks, read from the memory of programs that were started with no flags."""

import collections
import functools
import math
import re
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import installed
import passive
from agents import Cgroup
from attaching import attach
from harness import (TRUNCATED, WORKLOADS, assert_share, background, build_native, mixprof,
                     perf_samples, perf_stacks, run, wait_until)

SCRIPT = WORKLOADS / "python_stacks.py"
VERSIONS = installed.versions("python")
OLDEST, NEWEST = "python3.8", "python3.15"
NEWEST_LIBRARY = "python3.14t"  # conda-forge has no libpython3.15
DEBIAN = "/usr/bin/python3"

STEPS = [("outer", "__init__", "leaf"), ("outer", "middle", "leaf"),
         ("generate", "numbers", "leaf"), ("await_", "serve", "fetch", "leaf"),
         ("größe_计算", "leaf"), ("call_c", "native_call_back", "called_back", "leaf")]
THREAD = ("_bootstrap", "_bootstrap_inner", "run")
CHAINS = [(*THREAD, "release_gil", "native_spin")] + [
    (*root, "repeat", *step) for root in (("<module>", "chains"), THREAD) for step in STEPS]


def python(name):
    return installed.program(name, "python3")


def functions(stack):
    """Python's functions without their classes and files, and the workload's C functions."""
    return tuple(frame.split(":")[2].rpartition(".")[2] if frame.startswith("py::") else frame
                 for frame in stack if frame.startswith(("py::", "native_", TRUNCATED)))


def stacks_of_functions():
    stacks = collections.Counter()
    for stack, count in perf_stacks().items():
        stacks[functions(stack)] += count
    return stacks


def judge(samples):
    """Counts verdicts on the samples that were running Python code."""
    def verdict(sample):
        frames = [name for name, module in zip(sample.stack, sample.modules)
                  if "/mixprof/" in module and name != TRUNCATED]
        return ("cut" if TRUNCATED in sample.stack else "whole",
                "named" if frames and all(f.startswith("py::") for f in frames) else "unnamed")

    return collections.Counter(verdict(sample) for sample in samples
                               if {"_PyEval_EvalFrameDefault", TRUNCATED} & set(sample.stack))


def assert_chains(*command, **settings):
    library = build_native("python_native.c", "-shared", "-fPIC")
    log = passive.sample(*command, SCRIPT, "chains", library, seconds=0.6, **settings)
    assert "not shown" not in log
    stacks = stacks_of_functions()
    assert_share(stacks, lambda stack: len(stack) > 2 and
                 any(chain[:len(stack)] == stack for chain in CHAINS), 0.99)
    assert not set(CHAINS) - set(stacks)


@functools.lru_cache(maxsize=None)
def hot_lines():
    return {number for number, line in enumerate(SCRIPT.read_text().splitlines(), 1)
            if line.endswith("# hot")}


def assert_lines():
    """A function's made-up code has a byte for each line."""
    source = SCRIPT.read_text().splitlines()
    calls = collections.Counter()
    for block in run("perf", "script", "-F", "ip,sym,symoff").stdout.split("\n\n"):
        frames = re.findall(rf"py::(?:\w+\.)?(\w+):{re.escape(str(SCRIPT))}\+0x(\w+)", block)
        if frames and frames[0][0] == "leaf":
            calls[tuple(str(int(line, 16)) for _, line in frames[:2])] += 1
    assert_share(calls, lambda lines: int(lines[0]) in hot_lines() and
                 "leaf(" in source[int(lines[1]) - 1], 0.99)
    assert {int(lines[0]) for lines in calls} >= hot_lines()


@pytest.mark.parametrize("name", VERSIONS)
def test_chains_callbacks_and_threads_without_the_gil_are_right_to_the_line(name):
    assert_chains(python(name))
    assert_lines()


@pytest.mark.parametrize("name", VERSIONS)
def test_a_long_function_has_the_right_line_at_each_call(name):
    passive.sample(python(name), SCRIPT, "long_function", seconds=0.2)
    calls = re.findall(r"marker(\d)\+\w+\n.*?py::long:<string>\+(\w+)",
                       run("perf", "script", "-F", "ip,sym,symoff").stdout, re.S)
    assert_share(collections.Counter(calls), lambda call: int(call[1], 16) % 7 == int(call[0]), 1)


@pytest.mark.sanitized
def test_debians_stripped_build_has_qualified_names_and_lines():
    assert_chains(DEBIAN)
    assert_lines()
    assert any(f"py::Worker.middle:{SCRIPT}" in stack for stack in perf_stacks())
    assert f"{SCRIPT.name}:{max(hot_lines())}" in mixprof("report", "--sort", "srcline").stdout


def embedding(name):
    """A program of another name that has the interpreter in a stripped library."""
    prefix = python(name).parents[1]
    library = next(prefix.glob("lib/libpython3.*.so.1.0"))
    run("strip", "-o", library.name, library)
    Path("host.c").write_text("int Py_BytesMain(int, char **);\n"
                              "int main(int n, char **words) { return Py_BytesMain(n, words); }\n")
    run("gcc", "host.c", library.name, f"-Wl,-rpath,{Path.cwd()}", "-o", "host")
    return "env", f"PYTHONHOME={prefix}", Path("host").resolve()


@pytest.mark.parametrize("name", [OLDEST, NEWEST_LIBRARY])
def test_a_stripped_shared_library_is_read(name):
    assert_chains(*embedding(name))


@pytest.mark.parametrize("name, kind", [(OLDEST, "recurse"), (NEWEST, "recurse"),
                                        (NEWEST, "__init__")])
def test_500_frames_are_whole(name, kind):
    # A page that the kernel is moving cuts a stack, so there must be enough for 1% to be several.
    passive.sample(python(name), SCRIPT, "deep", kind, seconds=1.5, flags=("-F", 249))
    stacks = [functions(sample.stack) for sample in perf_samples()]
    expected = ("<module>", "deep", *[kind] * 500, "leaf")
    assert_share(collections.Counter(stacks), lambda stack: stack[-503:] == expected, 0.99)
    # The first sample in each page of code has a copy of 64 KiB, which may not reach the root.
    is_native_stack_deep = (name, kind) != (NEWEST, "recurse")
    assert_share(collections.Counter(stacks[len(stacks) // 2:]), expected.__eq__,
                 0.9 if is_native_stack_deep else 0.99)


@pytest.mark.parametrize("name", [OLDEST, NEWEST])
def test_old_and_new_workers_of_a_forking_server_are_whole(name):
    with Cgroup() as cgroup:
        server = cgroup.start(python(name), SCRIPT, "prefork", is_announced=True)
        children = Path(f"/proc/{server.pid}/task/{server.pid}/children")
        attach(int(children.read_text().split()[0]), 1.2, "-G", cgroup.name)
        server.kill()
        wait_until(lambda: not (cgroup.path / "cgroup.procs").read_text())
    samples = [sample for sample in perf_samples() if sample.pid != server.pid]
    assert len({sample.pid for sample in samples}) > 3
    # A worker's last moments, in the kernel, have no user stack.
    stacks = collections.Counter(functions(sample.stack) for sample in samples
                                 if any(module.startswith("/") for module in sample.modules))
    assert_share(stacks, lambda stack: stack[:3] == ("<module>", "prefork", "work"), 0.99)


@pytest.mark.parametrize("is_shared", [False, True])
def test_processes_that_are_gone_before_mixprof_hears_of_them_are_named(is_shared):
    command = " ".join(map(str, embedding(NEWEST_LIBRARY) if is_shared else [DEBIAN]))
    brief = f"{command} {SCRIPT} brief 200"
    # The command's parent is mixprof, which is stopped once it has seen the runtime.
    mixprof("record", "-F", 199, "--", "sh", "-c",
            f"{brief}; {brief}; kill -STOP $PPID; {brief} & echo $! >pid; wait; kill -CONT $PPID")
    pid = int(Path("pid").read_text())
    samples = [sample for sample in perf_samples() if sample.pid == pid]
    assert_share(judge(samples), lambda verdict: verdict == ("whole", "named"), 0.9, minimum=25)
    assert any(functions(sample.stack)[:3] == ("<module>", "brief", "outer") for sample in samples)


def hottest(weights):
    return [function for function, _ in weights.most_common(10)]


def test_pylint_is_whole_and_named_and_py_spy_agrees():
    script = """if True:
        import argparse, io, tarfile, pylint.lint, pylint.reporters.text
        print("ready", flush=True)
        while True:
            pylint.lint.Run([argparse.__file__, tarfile.__file__], exit=False,
                            reporter=pylint.reporters.text.TextReporter(io.StringIO()))"""
    with Cgroup() as cgroup:
        process = cgroup.start(DEBIAN, "-c", script, is_announced=True)
        with background(installed.program("py-spy", "py-spy"), "record", "-p", process.pid, "-r",
                        100, "-f", "raw", "--nolineno", "--full-filenames", "-o", "spy.txt",
                        stdout=subprocess.DEVNULL) as spy:
            attach(process.pid, 2.5, "-G", cgroup.name, "-F", 499)
            spy.send_signal(signal.SIGINT)
            spy.wait(60)
    samples = perf_samples()
    assert_share(judge(samples), lambda verdict: "whole" in verdict, 0.98)
    assert_share(judge(samples), lambda verdict: "named" in verdict, 0.99)

    ours, theirs = collections.Counter(), collections.Counter()
    for sample in samples:
        for frame in [frame for frame in sample.stack if frame.startswith("py::")][-1:]:
            function, file = frame[len("py::"):].split(":", 1)
            ours[f"{function.rpartition('.')[2]} ({file})"] += 1
    for line in Path("spy.txt").read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        theirs[stack.rpartition(";")[2]] += int(count)
    assert theirs.total() >= 100
    for function in {*hottest(ours), *hottest(theirs)}:
        shares = [weights[function] / weights.total() for weights in (ours, theirs)]
        print(f"{shares[0]:6.1%} {shares[1]:6.1%} {function}")
        noise = math.sqrt(max(shares) * (1 / ours.total() + 1 / theirs.total()))
        assert abs(shares[0] - shares[1]) <= 5 * noise, function


@pytest.mark.parametrize("name", [OLDEST, NEWEST])
def test_functions_that_reuse_an_address_keep_their_own_names(name):
    passive.sample(python(name), SCRIPT, "churn", seconds=0.6)

    def is_right(stack):
        made, marker = [frame for frame in stack if frame.startswith("py::")][2:4]
        number = int(re.fullmatch(r"py::made(\d+):file\1", made)[1])
        return marker == f"py::<lambda>:marker{number % 7}"

    assert_share(perf_stacks(), is_right, 0.999, among=lambda stack: "leaf" in functions(stack))


@pytest.mark.sanitized
@pytest.mark.parametrize("name, kind", [(OLDEST, "cycle"), (NEWEST, "cycle"), (NEWEST, "junk"),
                                        (OLDEST, "length")])
def test_spoiled_memory_gives_no_wrong_name(name, kind):
    passive.sample(python(name), SCRIPT, "spoiled", kind, seconds=0.3, flags=("-F", 299))
    stacks = perf_stacks()
    own = {f"py::{function}:{SCRIPT}" for function in ("<module>", "spoiled", "spoil", "leaf")}
    assert {frame for stack in stacks for frame in stack if frame.startswith("py::")} <= own
    if kind != "length":
        assert_share(stacks, lambda stack: TRUNCATED in stack, 0.95, minimum=30)


def test_an_unknown_version_gets_one_message_and_no_names():
    shutil.copy(DEBIAN, "python3")
    image = Path("python3").read_bytes()
    address = int(re.search(r"(\w+) R Py_Version", run("nm", "-D", "python3").stdout)[1], 16)
    start, offset = re.search(r"\.rodata +\w+ +(\w+) (\w+)",
                              run("readelf", "-SW", "python3").stdout).groups()
    at = address - int(start, 16) + int(offset, 16)
    assert struct.unpack_from("I", image, at) == (sys.hexversion,)
    Path("python3").write_bytes(image[:at + 2] + bytes([99]) + image[at + 3:])
    log = passive.sample("./python3", SCRIPT, "deep", "recurse", seconds=0.2, PYTHONHOME="/usr")
    assert log.count("reads only CPython") == 1
    assert set(stacks_of_functions()) <= {(), (TRUNCATED,)}


@pytest.mark.parametrize("name", ["python3.13", NEWEST])
def test_launched_recursion_goes_as_deep_as_without_mixprof(name):
    script = """if True:
        import sys, threading
        def depth(n):
            try:
                return depth(n + 1)
            except RecursionError:
                return n
        def recurse(n):
            return n and recurse(n - 1) + 1
        print(depth(0))
        sys.setrecursionlimit(200000)
        print(recurse(100000))
        threading.stack_size(512 << 10)
        threading.Thread(target=lambda: print(recurse(4000))).start()"""
    alone = run(python(name), "-c", script).stdout
    assert alone.split()[1:] == ["100000", "4000"]
    assert mixprof("record", "--", python(name), "-c", script).stdout == alone
