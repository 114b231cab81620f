"""Ruby's stacks, read from the memory of processes that were started before mixprof."""

import collections
import gzip
import itertools
import json
import re
import shutil
import signal
from pathlib import Path

import pytest

import installed
import passive
from agents import Cgroup
from attaching import attach, cpu_seconds
from harness import (WORKLOADS, assert_share, background, build_native, mixprof, mixprof_stacks,
                     perf_samples, run, wait_until)

VERSIONS = installed.versions("ruby")
OLDEST, NEWEST = "ruby3.1", "ruby4.0"
SCRIPT = WORKLOADS / "known_stacks.rb"
MAIN = ("<main>",)
CHAIN = ("Object#chain", "Shop::Worker.outer", "Shop::Worker#middle", "Enumerable#each_with_index",
         "Array#each", "block in Shop::Worker#middle", "Shop::Worker#leaf")
CALLED_BACK = ("Object#called_back", "Shop::Worker#leaf")


def ruby(build):
    return Path("/usr/bin/ruby") if build == "debian" else installed.program(build, "ruby")


def library(build):
    return next((ruby(build).parent.parent / "lib").glob("libruby.so.?.?")).resolve()


def extension():
    return shutil.copy(build_native("ruby_extension.c", "-shared", "-fPIC"),
                       Path("native.so").resolve())


def sample(build, case, *arguments, options=(), seconds=0.5, preload=""):
    return passive.sample("env", f"LD_PRELOAD={preload}", ruby(build), "--disable-gems", *options,
                          SCRIPT, case, *arguments, seconds=seconds)


def in_leaf(stack):
    return "Shop::Worker#leaf" in stack


def assert_chain(root):
    """In the folded view, nothing of the interpreter's may lie between the methods."""
    whole = ";".join(root + CHAIN)
    stacks = mixprof_stacks()
    assert_share(stacks, in_leaf, 0.9)
    assert_share(stacks, lambda stack: "[truncated]" not in stack, 0.99)
    assert_share(stacks, lambda stack: whole in ";".join(stack), 0.99, among=in_leaf)


@pytest.mark.parametrize("options", [(), ("--yjit", "--yjit-call-threshold=1")], ids=["vm", "yjit"])
@pytest.mark.parametrize("build", ["debian", *VERSIONS[1:]])
def test_a_chain_is_named_and_whole(build, options):
    log = sample(build, "chain", options=options)
    assert "Ruby" not in log
    assert_chain(MAIN)
    if not options:
        passive.assert_lines(SCRIPT, "# the hot line", "# its caller")


def test_zjit_keeps_stacks_whole():
    sample(NEWEST, "chain", options=("--zjit",))
    assert_chain(MAIN)


def test_a_stripped_library_is_read():
    run("strip", "-o", "libruby.so", library(NEWEST))
    sample(NEWEST, "chain", preload="./libruby.so")
    assert any(module.endswith("/libruby.so") for module in perf_samples()[-1].modules)
    assert_chain(MAIN)


@pytest.mark.parametrize("build", VERSIONS)
def test_threads_and_fibers_have_their_own_stacks(build):
    sample(build, "threads", seconds=1)
    roots = ("block in Object#threads",), ("block (2 levels) in Object#threads",)
    # A thread's outermost frame takes 1 MB, so stacks are whole only once its rules are cached.
    stacks = collections.Counter(
        tuple(name for name, module in zip(each.stack, each.modules) if "/mixprof/" in module)
        for each in perf_samples()[-300:])
    assert_share(stacks, lambda stack: stack[:1] in roots and stack[1:] == CHAIN, 0.99,
                 among=in_leaf)
    assert {stack[:1] for stack in stacks} >= set(roots)


def test_500_frames_are_whole():
    sample(NEWEST, "deep")
    assert_chain((*MAIN, "Object#deep", *501 * ["Object#descend"]))


def test_forked_workers_are_named():
    with Cgroup() as cgroup:
        server = cgroup.start(ruby("debian"), "--disable-gems", SCRIPT, "workers",
                              is_announced=True)
        children = Path(f"/proc/{server.pid}/task/{server.pid}/children")
        try:
            wait_until(lambda: len(children.read_text().split()) == 2)
            attach(int(children.read_text().split()[0]), 0.3, "-G", cgroup.name)
        finally:
            server.communicate(timeout=60)
    assert len({sample.pid for sample in perf_samples()} - {server.pid}) == 2
    assert_chain((*MAIN, "Object#workers", "Enumerable#map", "Enumerator#each", "Integer#times",
                  "block in Object#workers", "Kernel#fork", "block (2 levels) in Object#workers"))


@pytest.mark.parametrize("case, expected", [
    ("callbacks", ("Native.call_back", "native_outer", "native_inner")),
    ("callbacks_through_c_methods", ("Native.map", "native_map", "Enumerable#flat_map",
                                     "Array#each", "block in Object#callbacks_through_c_methods")),
])
@pytest.mark.parametrize("build", VERSIONS)
def test_c_functions_are_in_their_places(build, case, expected):
    sample(build, case, extension())
    stacks = passive.managed_stacks(also=("native_outer", "native_inner", "native_map"))
    assert_share(stacks, lambda stack: stack == (*MAIN, f"Object#{case}", *expected, *CALLED_BACK),
                 0.99, among=in_leaf)


@pytest.mark.parametrize("build", VERSIONS)
def test_reused_addresses_never_give_a_wrong_name(build):
    def is_right(stack):
        numbers = {int(number) for name in stack if re.search("#(outer|inner)", name)
                   for number in re.findall(r"\d+", name)}
        return len(numbers) == 1 and ("Object#odd" in stack) == numbers.pop() % 2

    sample(build, "churn", seconds=1)
    stacks = passive.managed_stacks()
    assert_share(stacks, lambda stack: any("#inner" in name for name in stack), 0.9, among=in_leaf)
    assert_share(stacks, is_right, 0.999,
                 among=lambda stack: in_leaf(stack) and any("#inner" in name for name in stack))


def test_junk_in_the_frames_gives_no_wrong_name():
    sample(OLDEST, "junk", extension())
    names = {name for stack in passive.managed_stacks() for name in stack}
    assert "Native.spoil_frames" in names
    assert names <= {*MAIN, "Object#junk", "Native.spoil_frames", "[unknown]", "[truncated]"}


def test_an_unknown_release_gets_one_message():
    image = library(NEWEST).read_bytes()
    version = run(ruby(NEWEST), "-e", "print RUBY_VERSION").stdout.encode()
    Path("libruby.so").write_bytes(image.replace(version + b"\0", b"9" + version[1:] + b"\0"))
    log = sample(NEWEST, "chain", preload="./libruby.so")
    assert len(re.findall(r"Ruby 9\.0\.\d+ is not known", log)) == 1
    assert set(passive.managed_stacks()) == {()}


@pytest.mark.parametrize("build", VERSIONS)
def test_the_collector_has_a_frame(build):
    sample(build, "garbage")
    assert_share(passive.managed_stacks(),
                 lambda stack: stack == (*MAIN, "Object#garbage", "GC.start",
                                         "(garbage collection)"),
                 0.95, among=lambda stack: "GC.start" in stack)


def test_processes_that_live_200_ms_are_named():
    mixprof("record", "--", "sh", "-c", 'for i in 1 2 3 4; do "$0" --disable-gems "$1" brief; done',
            ruby("debian"), SCRIPT)
    stacks = collections.Counter()
    samples = perf_samples()
    first = next(sample.pid for sample in samples if "<main>" in sample.stack)
    # Until it runs the script, a process has no frames of its own.
    stacks.update(sample.stack for sample in samples
                  if sample.pid > first and "ruby_run_node" in sample.stack)
    assert_share(stacks, lambda stack: "Object#brief" in stack and in_leaf(stack), 0.9)


@pytest.mark.parametrize("build, options", [("debian", ()), (NEWEST, ("--yjit",))])
def test_rdoc_is_whole_and_named(build, options):
    passive.sample(ruby(build), *options, WORKLOADS / "rdoc.rb", seconds=1.5)
    passive.assert_whole_and_named("RDoc::RDoc#document")


def rbspy_leaves(path):
    """rbspy repeats one moment while it catches up, or while the target waits for a CPU."""
    with gzip.open(path) as lines:
        traces = [json.loads(line)["trace"] for line in itertools.islice(lines, 2, None)]
    samples_of_a_collection = 12
    return collections.Counter(
        (trace[0]["name"],) for _, repeats in itertools.groupby(filter(None, traces))
        for trace in itertools.islice(repeats, samples_of_a_collection))


def test_the_hottest_functions_agree_with_rbspy():
    """Both give the share of samples that each method is the innermost of."""
    def shares(stacks):
        counts = collections.Counter()
        for stack, count in stacks.items():
            name = stack[-1].removesuffix(" [c function]")
            counts[re.sub(r"[A-Z][\w:]*[#.]", "", name)] += count
        return collections.Counter({name: n / counts.total() for name, n in counts.items()})

    with Cgroup() as cgroup:
        process = cgroup.start(ruby(OLDEST), WORKLOADS / "rdoc.rb", is_announced=True)
        # RDoc loads more of itself at first, which only the quicker profiler would see.
        wait_until(lambda: cpu_seconds(process.pid) > 1.5)
        with background("nice", "-n", -20, installed.program("rbspy", "rbspy"), "record",
                        "--pid", process.pid,
                        "--rate", 400, "--silent", "--format", "collapsed", "--file", "rbspy.txt",
                        "--raw-file", "rbspy.gz") as rbspy:
            attach(process.pid, 3, "-G", cgroup.name)
            rbspy.send_signal(signal.SIGINT)
            assert rbspy.wait(timeout=60) == 0
    theirs = shares(rbspy_leaves("rbspy.gz"))
    stacks = collections.Counter(
        tuple(name for name in stack if name != "(garbage collection)")
        for stack in passive.managed_stacks().elements())
    del stacks[()]
    ours = shares(stacks)
    for name, _ in ours.most_common(10) + theirs.most_common(10):
        print(f"{ours[name]:6.1%} {theirs[name]:6.1%} {name}")
        # Four standard deviations, if rbspy got only 500 samples.
        assert abs(ours[name] - theirs[name]) <= 4 * (max(ours[name], theirs[name]) / 500) ** 0.5
