"""Version 6 of nettrace, as `dotnet-trace collect-linux` writes it, made from its documents."""

import collections
from pathlib import Path

import pytest

import dotnet_tools
from harness import mixprof, mixprof_stacks, run, summary
from nettrace_files import fields, version_6

KERNEL = 0xffffffff81000000
METHOD = "int32 [shop] Shop.Cart::Total(int32)[OptimizedTier1]"


def process(pid, name, base):
    def system(event, event_name, *values):
        return "Universal.System", event, event_name, pid, 0, fields(*values), []

    yield system(0, "ExistingProcess", pid, name, "")
    for mapping, (start, path, symbols) in enumerate([
            (base, "/usr/lib/libshop.so", ["start", "wäit"]), (base + 0x100000, "", [METHOD]),
            (KERNEL, "vmlinux", ["do_read"])]):
        yield system(3, "ProcessMapping", mapping, start, start + 0xffff, 0x2000, path, 0)
        for index, symbol in enumerate(symbols):
            yield system(4, "ProcessSymbol", pid * 100 + mapping * 10 + index, mapping,
                         start + 0x100 * index, start + 0x100 * index + 0xff, symbol)


def trace(**options):
    def sample(name, pid, tid, value, *stack):
        return "Universal.Events", len(name), name, pid, tid, fields(value), stack

    a, b = 0x7f0000000000, 0x7e0000000000
    Path("a.nettrace").write_bytes(version_6([
        *process(10, "shop", a), *process(20, "till", b),
        *[sample("cpu", 10, 11, 1, a + 0x100010, a + 0x20)] * 3,
        *[sample("cpu", 20, 20, 1, KERNEL + 8, b + 0x110, b + 0x100010, b + 0x20)] * 2,
        sample("cswitch", 10, 10, 5000, a + 0x110, a + 0x20), sample("other", 10, 10, 9, a)],
        **options))


@pytest.mark.sanitized
@pytest.mark.parametrize("is_compressed", [True, False])
def test_native_managed_and_kernel_frames_of_several_processes(is_compressed):
    trace(is_compressed=is_compressed)
    assert mixprof("report", "-i", "a.nettrace", "--format", "folded").stdout.splitlines() == [
        "shop;start;Shop.Cart:Total (int) 3", "till;start;Shop.Cart:Total (int);wäit;do_read 2"]
    assert mixprof_stacks("a.nettrace", "--off-cpu", weight="period") == {("start", "wäit"): 500000}
    assert "[kernel.kallsyms]" in mixprof("report", "-i", "a.nettrace", "--pid", 20).stdout
    assert summary("a.nettrace")["lost"] == 0


@pytest.mark.sanitized
def test_a_cut_trace_gives_what_is_whole():
    trace()
    data = Path("a.nettrace").read_bytes()
    for size in range(100, len(data), 61):
        Path("cut.nettrace").write_bytes(data[:size])
        assert "cut off" in mixprof("report", "-i", "cut.nettrace").stderr
    assert sum(mixprof_stacks("cut.nettrace", "-e", "cpu-samples").values()) == 5


@pytest.mark.parametrize("is_compressed", [True, False])
def test_traceevent_reads_the_same_samples(is_compressed):
    trace(is_compressed=is_compressed)
    theirs = run(dotnet_tools.path("trace_reader/out/TraceReader"), "a.nettrace").stdout
    counts = collections.Counter(theirs.splitlines())
    assert len(counts) == 2
    for line, count in counts.items():
        pid, tid, frames = line.split(" ", 2)
        stack = tuple("Shop.Cart:Total (int)" if "Shop.Cart" in frame else frame
                      for frame in frames.split(";"))
        assert mixprof_stacks("a.nettrace", "--pid", pid, "--tid", tid) == {stack: count}
