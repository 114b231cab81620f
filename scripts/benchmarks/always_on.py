"""What it costs to leave the agent, or the Mono hook, switched on."""

import contextlib
import os
import shlex
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import installed
from harness import MIXPROF, background, build_mono, mixprof, run, summary

from .recording import QUERY
from .table import Check, Line, in_turn, share_check
from .usage import MEGABYTE, cpu_seconds, read_numbers, time_command, watch_bpf

SETTLING_SECONDS = 15
WINDOW_SECONDS = 20


def hook_settings(*runtimes: str) -> list[str]:
    return shlex.split(mixprof("env", *runtimes).stdout)


def agent(rounds: int) -> Iterator[Line]:
    cpus = len(os.sched_getaffinity(0))
    with_hooks = ("env", f"TMPDIR={Path.cwd()}", *hook_settings("mono", "dotnet"))
    works = [("sqlite3", ":memory:", QUERY),
             (*with_hooks, "mono", build_mono("KnownStacks.cs"), 3600),
             (*with_hooks, *installed.build_dotnet("KnownStacks.cs", 10), 3600)]
    shares = []
    with contextlib.ExitStack() as running:
        for number in range(max(cpus, len(works))):
            running.enter_context(background(*works[number % len(works)],
                                             stdout=subprocess.DEVNULL))
        bpf = running.enter_context(watch_bpf())
        process = running.enter_context(background(
            MIXPROF, "agent", "--dir", "profiles", "--interval", WINDOW_SECONDS,
            stderr=subprocess.DEVNULL))
        time.sleep(SETTLING_SECONDS)
        bpf.find(process.pid)
        for _ in range(rounds):
            before = cpu_seconds(process.pid) + bpf.seconds()
            time.sleep(WINDOW_SECONDS)
            used = cpu_seconds(process.pid) + bpf.seconds() - before
            shares.append(100 * used / WINDOW_SECONDS / cpus)
        resident = read_numbers(Path(f"/proc/{process.pid}/status"))["VmHWM"] * 1024 / MEGABYTE
        process.terminate()
        process.wait()
    report = summary("profiles")
    check = share_check(report["samples"] - report["truncated"], report["samples"], 0.99)
    yield Line("The agent's CPU, with BPF: 99 Hz, CPUs busy with native, Mono and .NET work",
               "% of the machine", shares, check, at_most=0.3)
    yield Line("Its peak memory, with BPF maps", "MB", [resident + bpf.megabytes()], check,
               at_most=48)


def mono_hook(rounds: int) -> Iterator[Line]:
    Path("large.cs").write_text("using System.Linq;\n" + "".join(
        f"class C{n} {{ public int F(int[] a, string s) {{ var t = 0;"
        f" foreach (var x in a.Where(y => y > {n})) t += x * s.Length;"
        f" return t + new C{n // 2}().F(a, s + t); }} }}\n" for n in range(3000)))
    compile_it = ("mcs", "-target:library", "large.cs")
    hooked = ("env", *hook_settings("mono"), *compile_it)
    times = in_turn(8 * rounds, {
        "hook": lambda: time_command(*hooked).wall,
        "none": lambda: time_command("env", *compile_it).wall,
    })
    run(MIXPROF, "record", "--no-inject", *hooked)
    report = summary()
    check = Check(report["runtime"]["jit"]["count"] > 1000, "events arrive")
    yield Line("`mcs` with the Mono hook's default events, wall time", "s", times["hook"], check,
               "no hook", times["none"], 1.02)
