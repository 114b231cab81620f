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
from harness import MIXPROF, background, build_mono, mixprof, mixprof_stacks, run, summary

from .recording import QUERY
from .table import Check, Line, in_turn, share_check
from .usage import MEGABYTE, cpu_seconds, read_numbers, time_command, watch_bpf

SETTLING_SECONDS = 15
WINDOW_SECONDS = 60  # the default interval, so that each holds one rotation


def hook_settings() -> list[str]:
    return shlex.split(mixprof("env").stdout)


def agent(rounds: int) -> Iterator[Line]:
    cpus = len(os.sched_getaffinity(0))
    # Its name is what lets the agent attach to this process and to no other.
    host, program = installed.build_dotnet("KnownStacks.cs", 10)
    dotnet = Path(f"dotnet-{os.getpid()}").absolute()
    dotnet.symlink_to(host)
    works = [("sqlite3", ":memory:", QUERY),
             ("env", *hook_settings(), "mono", build_mono("KnownStacks.cs"), 3600),
             (dotnet, program, 3600)]
    shares = []
    with contextlib.ExitStack() as running:
        for number in range(max(cpus, len(works))):
            running.enter_context(background(*works[number % len(works)],
                                             stdout=subprocess.DEVNULL))
        bpf = running.enter_context(watch_bpf())
        process = running.enter_context(background(
            MIXPROF, "agent", "--dir", "profiles",
            "--attach-only", f"comm={dotnet.name}", stderr=subprocess.DEVNULL))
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
    report = summary("profiles")
    stacks = mixprof_stacks("profiles", "--comms", f"mono,{dotnet.name}")
    named = sum(count for stack, count in stacks.items() if known_stacks.in_program(stack))
    check = share_check(report["samples"] - report["truncated"], report["samples"], 0.99)
    if named < 0.9 * sum(stacks.values()):
        check = Check(False, "methods are unnamed")
    yield Line("The agent's CPU, with BPF: 99 Hz, CPUs busy with native, Mono and .NET work",
               "% of the machine", shares, check, at_most=0.3)
    yield Line("Its peak memory, with BPF maps", "MB", [resident + bpf.megabytes()], check,
               at_most=48)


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
               "no hook", times["none"], 1.02)
