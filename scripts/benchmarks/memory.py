"""What allocation profiles cost the target, and what a heap snapshot costs to analyse."""

import json
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import installed
import mono_files
from attaching import running
from harness import MIXPROF, background, build_native, mixprof, run

from .recording import QUERY, check_whole
from .table import Check, Line, in_turn
from .usage import MEGABYTE, Usage, measure, time_command

RECORD_ALLOCATIONS = (MIXPROF, "record", "-e", "alloc")


def seconds_of(command: Sequence[object], *launcher: object) -> float:
    """The command's own wall time, without its launcher's start and end."""
    run(*launcher, "bash", "-c", 'TIMEFORMAT=%3R; { time "$@" >/dev/null; } 2>seconds', "bash",
        *command)
    return float(Path("seconds").read_text().split()[-1])


def allocations(rounds: int) -> Iterator[Line]:
    # heaptrack fails on a long command line.
    Path("references").write_text("\n".join(installed.csc_references(10)))
    commands = {
        "`sqlite3`": ("sqlite3", ":memory:", f"{QUERY} limit 600000"),
        "Roslyn": (*installed.csc(), "-nologo", "-target:library", "-optimize+",
                   "@references", mono_files.large_source(1000)),
    }
    for name, command in commands.items():
        times = in_turn(4 * rounds, {"mixprof": lambda: seconds_of(command, *RECORD_ALLOCATIONS),
                                     "alone": lambda: seconds_of(command)})
        yield Line(f"Wall time of {name} under `-e alloc`", "s", times["mixprof"], check_whole(),
                   "alone", times["alone"], 1.03)
        # It follows no child, so its figure includes its own start and end.
        traced = [time_command("heaptrack", "-o", "peer", *command).wall for _ in range(rounds)]
        yield Line("The same", "s", times["mixprof"], check_whole(), "`heaptrack`", traced)


def after_a_kill(rounds: int) -> Iterator[Line]:
    program = build_native("memory.c")

    def seconds(is_probed: bool) -> float:
        with running(program, "leak", "wait") as target:
            if is_probed:
                with background(*RECORD_ALLOCATIONS, "-p", target.pid,
                                stderr=subprocess.DEVNULL) as recorder:
                    time.sleep(1)
                    recorder.send_signal(signal.SIGKILL)
                    recorder.wait()
            start = time.monotonic()
            target.communicate("\n\n")
            return time.monotonic() - start

    times = in_turn(2 * rounds, {"killed": lambda: seconds(True), "never": lambda: seconds(False)})
    yield Line("A loop of `malloc` and `free`, after its recorder was killed", "s", times["killed"],
               Check(True, ""), "never probed", times["never"], 1.1)


def heap(rounds: int) -> Iterator[Line]:
    def analysis(count: int) -> Callable[[], Usage]:
        path = f"{count}.gcdump"
        with running(*installed.build_dotnet("Memory.cs", 10), "hold", "wait", count) as process:
            mixprof("heap", "-p", process.pid, "-o", path)
        return lambda: measure(MIXPROF, "heap", path, "--paths", "Shop.Kept", "--format", "json",
                               output=f"{count}.json")

    count = 10_000_000
    usages = in_turn(rounds, {"whole": analysis(count), "tenth": analysis(count // 10)})
    first = json.loads(Path(f"{count}.json").read_text())["types"][0]
    check = Check(first["objects"] == count, f"{first['objects']:,} found")
    seconds = [usage.wall for usage in usages["whole"]]
    yield Line("`heap --paths` on 10,000,000 objects, wall time", "s", seconds, check, at_most=10)
    yield Line("The same", "s", seconds, check, "a tenth of them",
               [usage.wall for usage in usages["tenth"]])
    yield Line("Its peak memory", "bytes an object",
               [usage.memory * MEGABYTE / count for usage in usages["whole"]], check, at_most=100)
