"""One busy program for each runtime, which prints "ready" and then runs for an hour or more.

Run as a script, for the fuzzer of stack readers, it starts each, stops it and prints its pid. They
live until its output is closed.
"""

import contextlib
import functools
import os
import select
import signal
import subprocess
import sys

import installed
from attaching import cpu_seconds
from harness import (TRUNCATED, WORKLOADS, _built_path, background, build_mono, run, wait_until)

RUNTIMES = ("java", "dotnet", "node", "python", "ruby", "php", "perl", "mono", "go")
MILLISECONDS = 3600000
SCRIPTS = {
    "node": ("-e", """
        function leaf(seed) { for (let i = 0; i < 20000; i++) seed = seed * 31 + i & 0xfffff;
                              return seed; }
        function outer(seed) { return leaf(seed) + 1; }
        require("fs").writeSync(1, "ready\\n");
        for (let seed = 1; seed >= 0;) seed = outer(seed);"""),
    "ruby": ("-e", """
        def leaf(seed) i = 0; seed = (seed * 31 + (i += 1)) % 1000003 while i < 20000; seed end
        def outer(seed) leaf(seed) + 1 end
        puts "ready"; $stdout.flush
        outer(1) while true"""),
    "php": ("-r", """
        function leaf($seed) { for ($i = 0; $i < 20000; $i++) $seed = ($seed * 31 + $i) % 1000003;
                               return $seed; }
        function outer($seed) { return leaf($seed) + 1; }
        echo "ready\\n";
        while (true) outer(1);"""),
    "perl": ("-e", """
        sub leaf { my $seed = shift; $seed = ($seed * 31 + $_) % 1000003 for 1..20000; $seed }
        sub outer { leaf(shift) + 1 }
        $| = 1; print "ready\\n";
        outer(1) while 1;"""),
}


@functools.lru_cache(maxsize=None)
def java_program():
    source = WORKLOADS / "KnownStacks.java"
    folder = _built_path(source, "javac").parent
    run("javac", "-d", folder, source)
    return ("-XX:CompileCommand=quiet", "-XX:CompileCommand=dontinline,KnownStacks::*",
            "-Xbatch", "-cp", folder, "KnownStacks")


@functools.lru_cache(maxsize=None)
def command(runtime):
    if runtime == "java":
        return "java", *java_program(), MILLISECONDS
    if runtime == "dotnet":
        return *installed.build_dotnet("KnownStacks.cs", 10), MILLISECONDS // 1000, "plain"
    if runtime == "mono":
        return "mono", build_mono("KnownStacks.cs"), MILLISECONDS // 1000, "plain"
    if runtime == "python":
        return "/usr/bin/python3", WORKLOADS / "known_stacks.py", MILLISECONDS
    if runtime == "go":
        program = _built_path(WORKLOADS / "busy.go", "go")
        if not program.exists():
            run("go", "build", "-o", program, WORKLOADS / "busy.go")
        return program,
    flags = ("--no-turbo-inlining", "--no-maglev-inlining") if runtime == "node" else ()
    return installed.program(installed.versions(runtime)[-1], runtime), *flags, *SCRIPTS[runtime]


def leaf_name(runtime):
    """A part of the name of the function that takes nearly all the time."""
    return "Work:Spin" if runtime in ("dotnet", "mono") else "leaf"


def is_right(runtime, stack):
    """Whether a stack is whole, and has that function under its caller."""
    callers, found, _ = ";".join(stack).partition(leaf_name(runtime))
    return bool(found) and "outer" in callers.lower() and TRUNCATED not in stack


def serve_stopped():
    with contextlib.ExitStack() as running:
        for runtime in sorted(set(RUNTIMES) - {"go"}):
            process = running.enter_context(background(
                *command(runtime), stdout=subprocess.PIPE,
                env={**os.environ, "MONO_ENV_OPTIONS": "--interpreter",
                     "DOTNET_EnableDiagnostics": "0", "JAVA_TOOL_OPTIONS": "-XX:-UsePerfData"}))
            assert process.stdout.readline() == b"ready\n"
            end = cpu_seconds(process.pid) + 0.05
            wait_until(lambda: cpu_seconds(process.pid) >= end)
            process.send_signal(signal.SIGSTOP)
            print(process.pid)
        print(0, flush=True)
        closing = select.poll()
        closing.register(sys.stdout, select.POLLERR)
        closing.poll()


if __name__ == "__main__":
    serve_stopped()
