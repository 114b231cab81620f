"""What recording costs, to the target and to the profiler."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import installed
import known_stacks
from harness import (BUILD, MIXPROF, ROOT, TRUNCATED, background, build_native, mixprof_stacks, run,
                     summary)

from .table import Check, Line, in_turn, share_check
from .usage import MEGABYTE, Usage, apart, measure, time_command

SOURCES = ROOT / "tests" / "bench"
DEEPEST_STACK = 4096
MIXPROF_RECORD = (MIXPROF, "record", "-e", "cpu-clock")
PERF_RECORD = ("perf", "record", "--no-bpf-event", "-e", "cpu-clock", "-o", "peer.data")
QUERY = ("create table t(a, b); create index i on t(b); with recursive c(x) as (select 1 union all"
         " select x + 1 from c) insert or replace into t(rowid, a, b)"
         " select x % 200000, x, printf('%x', x * 2654435761 % 1000003) from c")


def check_stacks(is_right: Callable[[tuple[str, ...]], bool], at_least: float,
                 quality: str = "whole") -> Check:
    stacks = mixprof_stacks()
    right = sum(count for stack, count in stacks.items() if is_right(stack))
    return share_check(right, sum(stacks.values()), at_least, quality)


def check_whole() -> Check:
    return check_stacks(lambda stack: TRUNCATED not in stack, 0.99)


def cost_per_sample(rounds: int) -> Iterator[Line]:
    plain = build_native(SOURCES / "interrupt_gaps.c", "-lbpf")
    with_frame_pointers = build_native(SOURCES / "interrupt_gaps.c", "-lbpf",
                                       "-fno-omit-frame-pointer")
    floors = []

    def above_floor(*command: object) -> Callable[[], float]:
        def side() -> float:
            floor, cost = map(int, run(*command).stdout.split()[:2])
            floors.append(floor / 1000)
            return cost / 1000
        return side

    costs = in_turn(3 * rounds, {
        "mixprof": above_floor(*MIXPROF_RECORD, "-F", 4000, plain, 1),
        "`perf record -g`": above_floor(*PERF_RECORD, "-F", 4000, "-g", with_frame_pointers, 1),
        "`perf record --call-graph dwarf`":
            above_floor(*PERF_RECORD, "-F", 4000, "--call-graph", "dwarf", plain, 1),
        "`bpftrace`, which sums stacks in the kernel":
            above_floor("bpftrace", "-q", "-e",
                        "profile:hz:4000 /pid == cpid/ { @[ustack] = count(); }",
                        "-c", f"{with_frame_pointers} 1"),
    })
    ours = costs.pop("mixprof")
    check = check_stacks(lambda stack: stack[0] == "_start" and len(stack) >= 30, 0.98)
    yield Line("The floor: a timer interrupt with an empty BPF program", "µs", floors,
               Check(True, ""))
    for peer, theirs in costs.items():
        yield Line("Cost to the target of a 32-frame sample, above the floor", "µs", ours, check,
                   peer, theirs, at_most=0.5 if peer.endswith("-g`") else None)


def record_and_fold(*command: object) -> Usage:
    return (measure(*MIXPROF_RECORD, "-F", 4000, *apart(*command)) +
            measure(MIXPROF, "report", "--format", "folded"))


def perf_script(path: str) -> Usage:
    return measure("perf", "script", "--no-inline", "-i", path)


def sqlite(rounds: int) -> Iterator[Line]:
    command = ("timeout", 5, "sqlite3", ":memory:", QUERY)

    def perf(*flags: str) -> Usage:
        return measure(*PERF_RECORD, "-F", 4000, *flags, *apart(*command))

    usages = in_turn(rounds, {
        "mixprof": lambda: record_and_fold(*command),
        "`perf record --call-graph dwarf,65528`, `perf script`":
            lambda: perf("--call-graph", "dwarf,65528") + perf_script("peer.data"),
        "`perf record -g`, `perf script`": lambda: perf("-g") + perf_script("peer.data"),
    })
    check = check_whole()
    ours = [usage.cpu for usage in usages.pop("mixprof")]
    for peer, theirs in usages.items():
        yield Line("Own CPU to folded stacks: `sqlite3`, 5 s at 4 kHz", "s", ours, check, peer,
                   [usage.cpu for usage in theirs], at_most=1 / 25 if "dwarf" in peer else None)

    def size(path: str, *record: object) -> Callable[[], float]:
        def side() -> float:
            run(*record, "-F", 4000, *apart(*command))
            return os.path.getsize(path) / MEGABYTE
        return side

    sizes = in_turn(min(rounds, 3), {
        "plain": size("plain.data", *MIXPROF_RECORD, "-o", "plain.data"),
        "compressed": size("perf.data", *MIXPROF_RECORD, "-z"),
        "perf": size("peer.data", *PERF_RECORD, "--call-graph", "dwarf"),
    })
    peer = "`perf record --call-graph dwarf`"
    yield Line("File size of that run", "MB", sizes["plain"], check, peer, sizes["perf"], 1 / 20)
    yield Line("The same with `-z`", "MB", sizes["compressed"], check_whole(), peer, sizes["perf"],
               1 / 200)


def dotnet(rounds: int) -> Iterator[Line]:
    command = (*installed.build_dotnet("KnownStacks.cs", 10), 5)
    for_perf = ("env", "DOTNET_PerfMapEnabled=2", "DOTNET_EnableWriteXorExecute=0",
                f"DOTNET_PerfMapJitDumpPath={Path.cwd()}")

    def perf() -> Usage:
        return (measure(*PERF_RECORD, "-k", 1, "-F", 4000, "--call-graph", "dwarf,65528",
                        *apart(*for_perf, *command)) +
                measure("perf", "inject", "--jit", "-i", "peer.data", "-o", "injected.data") +
                perf_script("injected.data"))

    usages = in_turn(rounds, {"mixprof": lambda: record_and_fold(*command), "perf": perf})
    check = check_stacks(
        lambda stack: bool(known_stacks.is_right(stack, known_stacks.DOTNET))
        if known_stacks.in_program(stack) else TRUNCATED not in stack, 0.97, "right")
    yield Line("Own CPU to folded stacks: .NET 10, 5 s at 4 kHz", "s",
               [usage.cpu for usage in usages["mixprof"]], check,
               "`dwarf,65528`, `perf inject --jit`, `perf script`",
               [usage.cpu for usage in usages["perf"]], 1 / 20)


def start_up(rounds: int) -> Iterator[Line]:
    def wall(*record: object) -> Callable[[], float]:
        # At a lower rate it may get no sample, and then no symbols are read.
        return lambda: time_command(*record, "-F", 9999, "--", "true").wall * 1000

    times = in_turn(4 * rounds, {
        "mixprof": wall(MIXPROF, "record"),
        "`perf record --no-bpf-event`": wall("perf", "record", "--no-bpf-event", "-o", "peer.data"),
    })
    # Reading kernel symbols is part of the cost, so count only on runs that had to.
    stacks = mixprof_stacks()
    for _ in range(50):
        if any("do_syscall_64" in stack or "el0_svc" in stack for stack in stacks):
            break
        wall(MIXPROF, "record")()
        stacks = mixprof_stacks()
    is_named = any("do_syscall_64" in stack or "el0_svc" in stack for stack in stacks)
    ours = times.pop("mixprof")
    for peer, theirs in times.items():
        yield Line("`record -F 9999 -- true`, wall time", "ms", ours,
                   Check(is_named, "kernel named" if is_named else "no kernel names"), peer, theirs,
                   0.15)


def every_cpu_busy(rounds: int) -> Iterator[Line]:
    with contextlib.ExitStack() as running:
        for _ in os.sched_getaffinity(0):
            running.enter_context(background("sqlite3", ":memory:", QUERY))
        reports = []
        for _ in range(min(rounds, 3)):
            run(*MIXPROF_RECORD, "-a", "-F", 20000, "--duration", 30)
            reports.append(summary())
    yield Line("Samples lost: every CPU busy, 30 s at 20 kHz", "",
               [report["lost"] for report in reports], check_whole(), at_most=0)


def memory_on_templates(rounds: int) -> Iterator[Line]:
    command = apart("g++", "-std=c++17", "-O2", "-c", SOURCES / "heavy_templates.cc")
    usages = [measure(*MIXPROF_RECORD, *command) for _ in range(min(rounds, 3))]
    # g++'s garbage collector recurses past the limit on depth, and those stacks are rightly cut.
    stacks = mixprof_stacks()
    cut = [(len(stack), count) for stack, count in stacks.items() if TRUNCATED in stack]
    total = sum(stacks.values())
    whole = total - sum(count for _, count in cut)
    too_deep = sum(count for depth, count in cut if depth > DEEPEST_STACK)
    check = Check(whole + too_deep >= 0.99 * total,
                  f"{whole / total:.2%} whole, {too_deep / total:.2%} past the depth limit")
    yield Line("The recorder's peak memory, with BPF maps: `g++` on templates", "MB",
               [usage.memory for usage in usages], check, at_most=64)


def simulated_cpus(rounds: int) -> Iterator[Line]:
    def rates(*arguments: int) -> Callable[[], dict[str, float]]:
        def side() -> dict[str, float]:
            samples, *seconds = run(BUILD / "bench/ring_replay", 2_000_000, "perf.data",
                                    *arguments).stdout.split()
            return {clock: int(samples) / float(time)
                    for clock, time in zip(("CPU", "wall", "busiest"), seconds)}
        return side

    def check() -> Check:
        report = summary()
        return share_check(report["samples"] - report["truncated"],
                           report["samples"] + report["lost"], 1, "written whole")

    for kind, copies in (("from the rings of 256 simulated CPUs", ()),
                         ("with 8 kernel frames each, and a tenth as stack copies", (10,)),
                         ("with all as stack copies", (100,))):
        runs = in_turn(rounds, {"one": rates(1, *copies), "two": rates(2, *copies)})
        one, two = ({clock: [each[clock] for each in runs[side]] for clock in runs[side][0]}
                    for side in ("one", "two"))
        written = check()
        yield Line(f"Samples finished a CPU second, {kind}", "", one["CPU"], written,
                   at_least=None if copies else 1_500_000)
        yield Line("The same a second of wall time, in two shards", "", two["wall"], written,
                   "in one", one["wall"], at_least=None if copies else 1.7)
        yield Line("The same a second of the busiest thread, in two shards", "", two["busiest"],
                   written, "in one", one["busiest"])


def crowds(rounds: int) -> Iterator[Line]:
    program = build_native("crowds.c")

    def record(kind: str, count: int) -> Callable[[], Usage]:
        def side() -> Usage:
            usage = measure(*MIXPROF_RECORD, *apart(program, kind, count), output="output")
            if kind == "methods":
                os.unlink(f"/tmp/perf-{int(Path('output').read_text())}.map")
            return usage
        return side

    for kind, count in ("processes", 2000), ("mappings", 50_000), ("methods", 1_000_000):
        tenths = [record(kind, count // 10)() for _ in range(min(rounds, 3))]
        wholes = [record(kind, count)() for _ in range(min(rounds, 3))]
        report = summary()
        check = share_check(report["samples"] - report["unnamed"], report["samples"], 0.99, "named")
        yield Line(f"Own CPU on {count:,} {kind}", "s", [usage.cpu for usage in wholes], check,
                   "a tenth of them", [usage.cpu for usage in tenths], 10)
        yield Line("Its peak memory, with BPF maps", "MB", [usage.memory for usage in wholes],
                   check, at_most=80)
