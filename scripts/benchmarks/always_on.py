"""What it costs to leave the agent, or the Mono hook, switched on."""

import contextlib
import os
import shlex
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import installed
import known_stacks
import mono_files
import services
from harness import (MIXPROF, WORKLOADS, background, build_mono, mixprof, mixprof_stacks, run,
                     summary)

from .recording import QUERY
from .table import Check, Line, in_turn, share_check
from .usage import MEGABYTE, cpu_seconds, read_numbers, time_command, watch_bpf

SETTLING_SECONDS = 15
WINDOW_SECONDS = 60  # the default interval, so that each holds one rotation


def hook_settings() -> list[str]:
    return shlex.split(mixprof("env").stdout)


def watch_agent(rounds: int, *flags: str) -> tuple[list[float], float]:
    """Its percentage of the machine in each window, and its peak megabytes. Fills profiles/."""
    cpus = len(os.sched_getaffinity(0))
    shares = []
    with watch_bpf() as bpf, background(MIXPROF, "agent", "--dir", "profiles", *flags,
                                        stderr=subprocess.DEVNULL) as process:
        time.sleep(SETTLING_SECONDS)
        bpf.find(process.pid)
        for _ in range(min(rounds, 3)):
            before = cpu_seconds(process.pid) + bpf.seconds()
            time.sleep(WINDOW_SECONDS)
            used = cpu_seconds(process.pid) + bpf.seconds() - before
            shares.append(100 * used / WINDOW_SECONDS / cpus)
        resident = read_numbers(Path(f"/proc/{process.pid}/status"))["VmHWM"] * 1024 / MEGABYTE
        process.terminate()
        process.wait()
    return shares, resident + bpf.megabytes()


def agent(rounds: int) -> Iterator[Line]:
    # Its name is what lets the agent attach to this process and to no other.
    host, program = installed.build_dotnet("KnownStacks.cs", 10)
    dotnet = Path(f"dotnet-{os.getpid()}").absolute()
    dotnet.symlink_to(host)
    works = [("sqlite3", ":memory:", QUERY),
             ("env", *hook_settings(), "mono", build_mono("KnownStacks.cs"), 3600),
             (dotnet, program, 3600)]
    with contextlib.ExitStack() as running:
        for number in range(max(len(os.sched_getaffinity(0)), len(works))):
            running.enter_context(background(*works[number % len(works)],
                                             stdout=subprocess.DEVNULL))
        shares, megabytes = watch_agent(rounds, "--attach-only", f"comm={dotnet.name}")
    report = summary("profiles")
    stacks = mixprof_stacks("profiles", "--comms", f"mono,{dotnet.name}")
    named = sum(count for stack, count in stacks.items() if known_stacks.in_program(stack))
    check = share_check(report["samples"] - report["truncated"], report["samples"], 0.99)
    if named < 0.9 * sum(stacks.values()):
        check = Check(False, "methods are unnamed")
    yield Line("The agent's CPU, with BPF: 99 Hz, CPUs busy with native, Mono and .NET work",
               "% of the machine", shares, check, at_most=0.12)
    yield Line("Its peak memory, with BPF maps", "MB", [megabytes], check, at_most=24)


def agent_on_runtimes(rounds: int) -> Iterator[Line]:
    commands = {runtime: services.command(runtime) for runtime in services.RUNTIMES}
    pids = {}
    with contextlib.ExitStack() as running:
        for runtime, command in commands.items():
            process = running.enter_context(background(*command, stdout=subprocess.PIPE))
            process.stdout.readline()
            pids[runtime] = process.pid
        shares, megabytes = watch_agent(rounds)
    counts: list[tuple[int, int, str]] = []
    for runtime, pid in pids.items():
        stacks = mixprof_stacks("profiles", "--pid", pid)
        right = sum(count for stack, count in stacks.items() if services.is_right(runtime, stack))
        counts.append((right, sum(stacks.values()) or 1, runtime))
    right, total, worst = min(counts, key=lambda count: count[0] / count[1])
    check = share_check(right, total, 0.95, f"right in {worst}, the worst")
    yield Line("The agent's CPU, with BPF: 99 Hz, beside a busy service of each of nine runtimes",
               "% of the machine", shares, check, at_most=0.25)
    yield Line("Its peak memory, with BPF maps", "MB", [megabytes], check, at_most=48)


def agent_on_compilers(rounds: int) -> Iterator[Line]:
    loop = ("sh", "-c", 'while gcc -O2 -D_GNU_SOURCE -c "$0" -o /dev/null; do :; done',
            WORKLOADS / "crowds.c")
    with contextlib.ExitStack() as running:
        for _ in os.sched_getaffinity(0):
            running.enter_context(background(*loop))
        shares, _megabytes = watch_agent(rounds)
    report = summary("profiles")
    yield Line("The agent's CPU, with BPF: 99 Hz, every CPU running one short `gcc` after another",
               "% of the machine", shares,
               share_check(report["samples"] - report["truncated"], report["samples"], 0.99),
               at_most=0.4)


def mono_hook(rounds: int) -> Iterator[Line]:
    source = mono_files.large_source(4000)
    compile_it = ("mcs", "-target:library", source)
    hooked = ("env", *hook_settings(), *compile_it)
    times = in_turn(8 * rounds, {
        "hook": lambda: time_command(*hooked).wall,
        "none": lambda: time_command("env", *compile_it).wall,
    })
    run(MIXPROF, "record", "--no-inject", *hooked)
    report = summary()
    check = Check(report["runtime"]["counts"]["class_load"] > 1000, "events arrive")
    yield Line("`mcs` with the Mono hook's default events, wall time", "s", times["hook"], check,
               "no hook", times["none"], 1.015)
