"""What a traced system call costs the program that makes it."""

from collections.abc import Iterator

from harness import MIXPROF, WITH_TRACEFS, build_native, run

from .recording import check_whole
from .table import Line, in_turn

CALLS = 100000
EVENT = "syscalls:sys_enter_getppid"


def system_call(rounds: int) -> Iterator[Line]:
    # With frame pointers, so that perf finds the same 32 frames.
    program = build_native("traced.c", "-fno-omit-frame-pointer")

    def microseconds(*recorder: object) -> float:
        return int(run(*recorder, "-m", "64M", "-e", EVENT, program, "deep", CALLS).stdout) / 1000

    times = in_turn(3 * rounds, {
        "mixprof": lambda: microseconds(MIXPROF, "record"),
        "perf": lambda: microseconds(*WITH_TRACEFS, "perf", "record", "-g", "-o", "peer.data")})
    yield Line("A traced system call under 32 frames", "µs", times["mixprof"], check_whole(),
               "`perf record -g`", times["perf"], 1.0)
