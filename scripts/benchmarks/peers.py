"""What a program in a managed language pays for mixprof, and for its language's own profilers."""

import re
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import installed
from agents import Cgroup
from harness import TRUNCATED, run

from .recording import MIXPROF_RECORD, SOURCES, check_stacks
from .table import Line, in_turn

PROGRAMS = SOURCES / "interrupted"
SECONDS = 10
RATE = 999
INTERVAL = 1_000_000 // RATE  # microseconds

Command = Sequence[object]


def cost(command: Command) -> float:
    """Seconds that the program's loop lost, plus the CPU time of everything but that loop."""
    with Cgroup() as group:
        output = run("sh", "-c", 'echo $$ >"$0" && exec "$@"', group.path / "cgroup.procs",
                     *command, SECONDS, check=False)
        used = int((group.path / "cpu.stat").read_text().split()[1]) / 1e6
    report = re.search(r"lost (\d+) (\d+)", output.stdout)
    if not report:
        raise RuntimeError(f"{command!r} failed:\n{output.stderr}")
    lost, loop = (int(number) / 1e9 for number in report.groups())
    return lost + used - loop


def compare(rounds: int, language: str, program: Command, peers: Mapping[str, Command],
            at_most: float) -> Iterator[Line]:
    """Each peer writes the file `peer.out`. The target is set against the cheapest."""
    def plain(command: Command) -> Callable[[], float]:
        return lambda: cost(command)

    def peer(command: Command) -> Callable[[], float]:
        def side() -> float:
            seconds = cost(command)
            if b"descend" not in Path("peer.out").read_bytes():
                raise RuntimeError(f"{command!r} took no stacks")
            Path("peer.out").unlink()
            return seconds
        return side

    costs = in_turn(rounds, {"none": plain(program),
                             "mixprof": plain((*MIXPROF_RECORD, "-F", RATE, *program)),
                             **{name: peer(command) for name, command in peers.items()}})
    floor = statistics.median(costs.pop("none"))
    above = {name: [value - floor for value in values] for name, values in costs.items()}
    ours = above.pop("mixprof")
    check = check_stacks(
        lambda stack: TRUNCATED not in stack and sum("descend" in name for name in stack) == 29,
        0.9, "right")
    cheapest = min(above, key=lambda name: statistics.median(above[name]))
    for name, theirs in above.items():
        yield Line(f"Own CPU plus the target's lost time: {language}, {SECONDS} s at {RATE} Hz",
                   "s", ours, check, name, theirs, at_most if name == cheapest else None)


def python(rounds: int) -> Iterator[Line]:
    program = ("/usr/bin/python3", PROGRAMS / "interrupted.py")
    py_spy = (installed.program("py-spy", "py-spy"), "record", "-r", RATE, "-f", "raw", "-o",
              "peer.out")
    austin = (installed.program("austin", "austin"), "-i", INTERVAL, "-o", "peer.out")
    return compare(rounds, "Python", program, {
        "`py-spy`": (*py_spy, "--", *program),
        "`py-spy --nonblocking`": (*py_spy, "--nonblocking", "--", *program),
        "`austin`": (*austin, *program),
    }, 1 / 3)


def ruby(rounds: int) -> Iterator[Line]:
    program = (installed.program("ruby3.1", "ruby"), PROGRAMS / "interrupted.rb")
    rbspy = (installed.program("rbspy", "rbspy"), "record", "--rate", RATE, "--silent", "--format",
             "collapsed", "--file", "peer.out", "--raw-file", "peer.gz")
    return compare(rounds, "Ruby", program, {
        "`rbspy`": (*rbspy, "--", *program),
        "`rbspy --nonblocking`": (*rbspy, "--nonblocking", "--", *program),
    }, 1 / 3)


def java(rounds: int) -> Iterator[Line]:
    run(installed.program("jdk25", "javac"), "-d", ".", PROGRAMS / "Interrupted.java")
    launcher = installed.program("jdk25", "java")
    recorder = ("-XX:StartFlightRecording:filename=peer.out,settings=none,"
                "+jdk.ExecutionSample#enabled=true,+jdk.ExecutionSample#period=1ms")
    return compare(rounds, "Java", (launcher, "Interrupted"),
                   {"Java Flight Recorder": (launcher, recorder, "Interrupted")}, 1)


def node(rounds: int) -> Iterator[Line]:
    launcher, script = installed.program("node24", "node"), PROGRAMS / "interrupted.js"
    profiler = ("--cpu-prof", "--cpu-prof-interval", INTERVAL, "--cpu-prof-name", "peer.out")
    return compare(rounds, "Node", (launcher, script),
                   {"`node --cpu-prof`": (launcher, *profiler, script)}, 1)
