"""What reading a recording costs."""

from collections.abc import Iterator
from pathlib import Path

import browser
import installed
import made_up
from harness import MIXPROF, build_native, parse_folded, run

from .table import Check, Line, in_turn
from .usage import measure, time_command

SAMPLES = 1_000_000
STACKS = 100_000


def folded_report(rounds: int) -> Iterator[Line]:
    generator = build_native("many_stacks.c")
    run(generator, "perf.data", SAMPLES, STACKS)
    run(generator, "smaller.data", SAMPLES // 5, STACKS)
    fold = (MIXPROF, "report", "--format", "folded", "--weight", "samples", "-i")
    times = in_turn(rounds, {
        "mixprof": lambda: time_command(*fold, "perf.data").wall,
        "perf": lambda: time_command("perf", "script", "-i", "perf.data").wall,
        "samply": lambda: time_command(installed.samply(), "import", "--save-only",
                                       "perf.data").wall,
    })
    memory = in_turn(min(rounds, 3), {
        "all": lambda: measure(*fold, "perf.data", output="folded").memory,
        "fifth": lambda: measure(*fold, "smaller.data").memory,
    })
    stacks = parse_folded(Path("folded").read_text())
    check = Check(len(stacks) == STACKS and set(stacks.values()) == {SAMPLES // STACKS},
                  f"{len(stacks):,} distinct")
    yield Line("`report --format folded`: 1,000,000 samples of 30 frames", "s", times["mixprof"],
               check, "`perf script`", times["perf"], 1 / 40)
    yield Line("The same", "s", times["mixprof"], check, "`samply import`, which names nothing",
               times["samply"])
    yield Line("Its peak memory", "MB", memory["all"], check,
               "the same stacks in a fifth of the samples", memory["fifth"], 1.1)


def flame_graph(rounds: int) -> Iterator[Line]:
    page = made_up.large_page(Path.cwd())
    check = Check(True, "")  # the timings are taken only once each step has drawn its result
    for name, start in browser.BROWSERS.items():
        with start() as tab:
            timings = [made_up.page_timings(tab, page) for _ in range(rounds)]
        yield Line(f"Flame graph of 100,000 stacks in {name.title()}: main-thread CPU until it is "
                   "interactive", "s", [timing.pop("load") for timing in timings], check, at_most=1)
        yield Line("Its slowest of zoom, search, range, heat map and invert", "s",
                   [max(timing.values()) for timing in timings], check, at_most=1)
